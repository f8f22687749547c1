/* Reads lanes' states and counters, and the log. */
#include "probes.h"

#include "common/venue.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace
{

uint64_t lanes_named(const plait_ep_info_t &info, const std::string &transport,
                     const std::string &device)
{
    uint64_t lanes = 0;

    for (unsigned i = 0; i < info.config->lane_count; i++) {
        const plait_lane_config_t &lane = info.config->lanes[i];

        if (transport == lane.transport && (device.empty() || device == lane.local_device)) {
            lanes |= uint64_t{1} << i;
        }
    }
    return lanes;
}

} // namespace

bool is_sound(const Endpoint &endpoint, const std::string &transport, const std::string &device)
{
    const plait_ep_info_t info = endpoint.info();

    return (lanes_named(info, transport, device) & info.live_lanes & ~info.suspect_lanes) != 0;
}

uint64_t bytes_over(const Endpoint &endpoint, const std::string &transport,
                    const std::string &device)
{
    uint64_t lanes = lanes_named(endpoint.info(), transport, device);
    uint64_t total = 0;

    for (; lanes != 0; lanes &= lanes - 1) {
        plait_counters_t counters{};

        must(plait_ep_counters(endpoint.raw(), __builtin_ctzll(lanes), &counters));
        total += counters.bytes_sent + counters.bytes_received;
    }
    return total;
}

Region map_direct(const Peer &peer, Buffer memory)
{
    auto params = sized<plait_region_params_t>();

    params.address = memory.data;
    params.length = memory.length;
    params.direct = true;
    return {peer.context(), params};
}

std::string key_setting(const std::string &key)
{
    const int file = memfd_create("key", MFD_CLOEXEC);

    EXPECT_TRUE(write(file, key.data(), key.size()) > 0 && fchmod(file, S_IRUSR) == 0);
    return "PLAIT_AUTH_KEY_FILE=/proc/self/fd/" + std::to_string(file);
}

Log::Log() : file_(memfd_create("log", MFD_CLOEXEC)), original_(dup(STDERR_FILENO))
{
    dup2(file_, STDERR_FILENO);
}

Log::~Log()
{
    dup2(original_, STDERR_FILENO);
    if (testing::Test::HasFailure()) {
        fputs(text().c_str(), stderr);
    }
    close(original_);
    close(file_);
}

std::string Log::text() const
{
    std::string all(static_cast<size_t>(lseek(file_, 0, SEEK_CUR)), '\0');

    EXPECT_EQ(static_cast<ssize_t>(all.size()), pread(file_, all.data(), all.size(), 0));
    return all;
}

unsigned Log::count(const std::string &part) const
{
    unsigned lines = 0;

    for (const std::string &line : words(text(), "\n")) {
        lines += line.find(part) != std::string::npos;
    }
    return lines;
}

Memlock::Memlock(size_t limit)
{
    getrlimit(RLIMIT_MEMLOCK, &original_);

    const rlimit lower = {limit, original_.rlim_max};
    EXPECT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &lower)) << "ulimit -l is below " << limit;
}
