/* The host that drives the shm module in tests. */
#include "host.h"

#include "common/harness.h"
#include <algorithm>

#include <cinttypes>
#include <cstdarg>
#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <sys/wait.h>

using shm_test::ops;

bool plait_lane::take(const uint8_t *data, size_t length)
{
    EXPECT_FALSE(failed());
    if (frames.size() == frame_limit) {
        return false;
    }
    frames.emplace_back(reinterpret_cast<const char *>(data), length);
    return true;
}

bool plait_lane::send(const std::string &frame)
{
    size_t most = frame.size();
    uint8_t *room = ops().reserve(uct, frame.size(), &most);

    if (room == nullptr) {
        return false;
    }

    EXPECT_EQ(0u, reinterpret_cast<uintptr_t>(room) % 8);
    EXPECT_EQ(frame.size(), most);
    frame.copy(reinterpret_cast<char *>(room), frame.size());
    ops().commit(uct, frame.size());
    return true;
}

unsigned plait_lane::fill(size_t size)
{
    unsigned count = 0;

    while (send(shm_test::pattern(size, count))) {
        count++;
    }
    return count;
}

std::vector<std::string> plait_lane::unread()
{
    std::vector<std::string> result;
    size_t length;

    while (const uint8_t *frame = ops().unread(uct, &length)) {
        result.emplace_back(reinterpret_cast<const char *>(frame), length);
    }
    return result;
}

void plait_lane::close(bool deliver)
{
    if (uct != nullptr) {
        ops().close(uct, deliver);
        uct = nullptr;
    }
}

namespace shm_test
{

static const int deadline_s = 60;

const plait_uct_ops_t &ops()
{
    static void *module = dlopen(build_path("plait/.libs/plait_shm.so").c_str(), RTLD_NOW);

    if (module == nullptr) {
        throw std::runtime_error("cannot load the shm module");
    }

    static auto *component = static_cast<plait_uct_component_t *>(dlsym(module, "plait_component"));
    return component->ops;
}

std::string pattern(size_t size, unsigned seed)
{
    std::string bytes = std::to_string(seed) + "/" + std::to_string(size) + ";";

    while (bytes.size() < size) {
        bytes += bytes;
    }
    bytes.resize(size);
    return bytes;
}

host::host(uint64_t budget, bool cross_read)
    : plait_uct_host_t{}, values_{{"", budget}, {"", cross_read}}, epoll_(epoll_create1(0))
{
    plait_uct_reason_t reason{};
    auto keep = [](void *list, const plait_uct_device_t *found, const char *, const char *) {
        *static_cast<plait_uct_device_t *>(list) = *found;
    };

    settings = values_;
    set_reports();
    set_services();
    if (ops().list_devices(settings, keep, &device, &reason) != PLAIT_OK ||
        ops().open(this, &device, 1, &iface, &reason) != PLAIT_OK) {
        throw std::runtime_error(reason.text);
    }
}

host::~host()
{
    for (auto &lane : lanes) {
        lane.close(true);
    }
    ops().destroy(iface);
    close(epoll_);
}

void host::set_reports()
{
    accepted = [](plait_uct_host_t *base, plait_uct_lane_t *lane, plait_uct_listener_t *) {
        if (of(base).accepting) {
            of(base).adopt(lane);
        }
        return of(base).accepting;
    };
    writable = [](plait_uct_lane_t *lane) { lane->owner->writables++; };
    deliver = [](plait_uct_lane_t *lane, const uint8_t *data, size_t length) {
        return lane->owner->take(data, length);
    };
    deliver_frames = [](plait_uct_lane_t *lane, const plait_uct_frame_t *frames, unsigned count) {
        const auto refused = std::find_if(frames, frames + count, [&](plait_uct_frame_t frame) {
            return !lane->owner->take(frame.data, frame.length);
        });

        return unsigned(refused - frames);
    };
    failed = [](plait_uct_lane_t *lane, plait_status_t why, const char *reason) {
        EXPECT_FALSE(lane->owner->failed());
        lane->owner->failure = why;
        lane->owner->reason = reason;
    };
}

static void log_to_host(plait_uct_host_t *base, plait_uct_log_level_t, const char *format, ...)
{
    char line[512];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    static_cast<host *>(base)->logged += std::string(line) + "\n";
}

void host::set_services()
{
    watch = [](plait_uct_host_t *base, plait_uct_watch_t *watched, uint32_t events) {
        epoll_event event{events, {watched}};

        return epoll_ctl(of(base).epoll_, EPOLL_CTL_ADD, watched->fd, &event) == 0 ||
                       epoll_ctl(of(base).epoll_, EPOLL_CTL_MOD, watched->fd, &event) == 0
                   ? PLAIT_OK
                   : PLAIT_ERR_SYSTEM;
    };
    unwatch = [](plait_uct_host_t *base, plait_uct_watch_t *watched) {
        EXPECT_EQ(0, epoll_ctl(of(base).epoll_, EPOLL_CTL_DEL, watched->fd, nullptr));
        close(watched->fd);
    };
    now = [](plait_uct_host_t *base) { return of(base).clock; };
    log = log_to_host;
}

plait_lane &host::adopt(plait_uct_lane_t *lane)
{
    lane->owner = &lanes.emplace_back();
    lane->owner->uct = lane;
    return *lane->owner;
}

plait_status_t host::start_dial(const plait_uct_device_t &peer)
{
    plait_uct_reason_t reason{};
    plait_uct_lane_t *lane = nullptr;
    plait_status_t status = ops().connect(iface, &device, &peer, &lane, &reason);

    if (status == PLAIT_OK) {
        adopt(lane);
    }
    logged += reason.text;
    return status;
}

plait_lane &host::connect(const plait_uct_device_t &peer)
{
    if (start_dial(peer) != PLAIT_OK) {
        throw std::runtime_error(logged);
    }

    plait_lane &lane = lanes.back();
    EXPECT_TRUE(until([&] { return lane.writables == 1; }));
    return lane;
}

plait_lane &host::accept()
{
    size_t known = lanes.size();

    if (!until([&] { return lanes.size() > known; })) {
        throw std::runtime_error("nobody dialled");
    }
    return lanes.back();
}

unsigned host::poll_rings()
{
    return ops().progress(iface);
}

unsigned host::poll_descriptors(int timeout_ms)
{
    epoll_event event;

    if (epoll_wait(epoll_, &event, 1, timeout_ms) != 1) {
        return 0;
    }

    auto *watched = static_cast<plait_uct_watch_t *>(event.data.ptr);
    return watched->handler(watched, event.events);
}

bool host::until(const std::function<bool()> &condition)
{
    time_t end = time(nullptr) + deadline_s;

    while (!condition()) {
        if (time(nullptr) > end) {
            return false;
        }
        if (progress() == 0) {
            sched_yield();
        }
    }
    return true;
}

uint64_t host::arm()
{
    return ops().arm(iface);
}

bool host::settle()
{
    return until([&] { return arm() == PLAIT_UCT_FOREVER && !would_wake(); });
}

bool host::would_wake() const
{
    pollfd entry{epoll_, POLLIN, 0};

    return ::poll(&entry, 1, 0) == 1;
}

int raw_connect(const host &to)
{
    sockaddr_un address{AF_UNIX, {}};
    uint64_t name;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    memcpy(&name, to.device.address, sizeof(name));
    int length = sprintf(address.sun_path + 1, "plait-shm-%016" PRIx64, name);
    if (::connect(fd, reinterpret_cast<sockaddr *>(&address), socklen_t(length + 3)) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

std::vector<shm_segment_t *> mapped_segments()
{
    std::ifstream maps("/proc/self/maps");
    std::vector<shm_segment_t *> segments;

    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:plait-lane") != std::string::npos) {
            segments.push_back(reinterpret_cast<shm_segment_t *>(std::stoull(line, nullptr, 16)));
        }
    }
    return segments;
}

pid_t spawn(const std::function<bool()> &body)
{
    pid_t child = fork();

    if (child == 0) {
        alarm(2 * deadline_s);
        try {
            _exit(body() ? 0 : 1);
        } catch (const std::exception &) {
            _exit(2);
        }
    }
    return child;
}

bool succeeded(pid_t child)
{
    int status = -1;

    return waitpid(child, &status, 0) == child && status == 0;
}

} // namespace shm_test
