/* Work leaves a silent lane before that closes, and a lane that is only slow costs next to nothing.
 */
#include "common/log.h"
#include "hosts.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <thread>
#include <unistd.h>

namespace
{

class two_rails : public HostsTest
{
protected:
    void start(const Settings &settings = {})
    {
        client = std::make_unique<Node>(a(), settings);
        server = std::make_unique<Node>(b(), settings);
    }

    static bool is_whole(const Link &link)
    {
        return is_sound(*link.out, "rail0") && is_sound(*link.out, "rail1") &&
               is_sound(*link.back, "rail0") && is_sound(*link.back, "rail1");
    }

    Link connect() const
    {
        const Link link(*client, *server, Way::wireup, "");
        drive([&] { return is_whole(link); });
        return link;
    }

    static uint64_t lanes_closed(const Link &link)
    {
        return link.out->counters().failovers + link.back->counters().failovers;
    }

    std::unique_ptr<Node> client;
    std::unique_ptr<Node> server;
};

/* ---- Real loss ---- */

enum class Errand {
    short_message,
    rendezvous,
    active_message,
    stream,
    short_put,
    long_put,
    many_puts, /* more records than a socket takes, so that one is cut short */
    short_get,
    long_get,
    atomic,
    count
};

/* One operation and a flush, on an endpoint of its own, so that it is the first to meet the loss.
 */
class Trial
{
public:
    Trial(const Link &link, Errand errand, uint16_t id)
        : link(link), errand_(errand), id_(id), sent_(pattern(length())), received_(length()),
          region_(link.server->map(length())), key_(link.out->unpack(region_))
    {
        link.server->handle(id, [this](plait_message_t *) { handled_++; });
    }

    void post()
    {
        link.server.enter();
        if (errand_ <= Errand::rendezvous) {
            ops_.push_back(link.back->recv(received_, id_));
        } else if (errand_ == Errand::stream) {
            ops_.push_back(link.back->stream_recv(received_));
        } else if (is_get()) {
            copy(sent_, region_);
        }
        link.client.enter();
        initiate(*link.out);
        ops_.push_back(link.out->flush());
    }

    bool has_ended() const
    {
        return std::none_of(ops_.begin(), ops_.end(), [](const Op &op) { return op.pending(); });
    }

    /* The application takes its data, and then uses the memory for something else. */
    void take_result()
    {
        finish(ops_);
        if (errand_ != Errand::active_message && errand_ != Errand::atomic) {
            EXPECT_BYTES(sent_, destination());
            fill(destination(), 0);
        }
    }

    void expect_nothing_more()
    {
        EXPECT_EQ(errand_ == Errand::active_message ? 1u : 0u, handled_);
        EXPECT_FALSE(link.server->probe(id_));
        EXPECT_EQ(0u, link.back->info().stream_bytes);
        if (errand_ == Errand::atomic) {
            EXPECT_EQ(1u, region_.word());
        } else {
            EXPECT_BYTES(Bytes(length()), destination());
        }
    }

    const Link link;

private:
    void initiate(const Endpoint &out)
    {
        if (errand_ <= Errand::rendezvous) {
            ops_.push_back(out.send(sent_, id_));
        } else if (errand_ == Errand::active_message) {
            ops_.push_back(out.am_send(id_, sent_));
        } else if (errand_ == Errand::stream) {
            ops_.push_back(out.stream_send(sent_));
        } else if (is_get()) {
            ops_.push_back(out.get(received_, key_));
        } else if (errand_ == Errand::atomic) {
            ops_.push_back(out.atomic({PLAIT_ATOMIC_ADD, 8, 1, 0, nullptr}, key_));
        } else {
            const size_t piece = errand_ == Errand::many_puts ? 8 * KiB : length();

            for (size_t at = 0; at < length(); at += piece) {
                ops_.push_back(out.put(Buffer(sent_).part(at, piece), key_.at(at)));
            }
        }
    }

    bool is_put() const { return errand_ >= Errand::short_put && errand_ <= Errand::many_puts; }
    bool is_get() const { return errand_ == Errand::short_get || errand_ == Errand::long_get; }
    Buffer destination() { return is_put() ? Buffer(region_) : Buffer(received_); }

    size_t length() const
    {
        return errand_ == Errand::rendezvous || errand_ == Errand::long_put ||
                       errand_ == Errand::many_puts || errand_ == Errand::long_get
                   ? 600 * KiB
                   : 64;
    }

    Errand errand_;
    uint16_t id_;
    Bytes sent_;
    Bytes received_;
    Region region_;
    Key key_;
    Ops ops_;
    unsigned handled_ = 0;
};

class silence : public two_rails
{
protected:
    /* A machine that stalls may let a slower rule come first, so it gets more tries. */
    void survive(const std::string &rail, const std::vector<const Host *> &deaf,
                 const Settings &settings = {})
    {
        lay_rails();
        start(Settings{"PLAIT_LOG_LEVEL=info"} + settings);
        for (unsigned tries = 1; !moves_quickly(rail, deaf); tries++) {
            ASSERT_LT(tries, 10u) << "some work waits for the slow rule, or for its lane to close";
        }
    }

private:
    /* More than a record, which a lane that had stopped inside one would garble. */
    static void expect_to_work(const Link &link)
    {
        const Bytes sent = pattern(20 * KiB);
        Bytes received(sent.size());
        const Op receive = link.server->recv(received);

        link.client.enter();
        const Op send = link.out->send(sent);

        must(outcome(receive));
        must(outcome(send));
        EXPECT_BYTES(sent, received);
    }

    /* The log tells by which rule each lane was doubted. */
    bool moves_quickly(const std::string &rail, const std::vector<const Host *> &deaf)
    {
        std::vector<Trial *> trials;
        const Log log;
        bool closed = false;

        for (unsigned errand = 0; errand < static_cast<unsigned>(Errand::count); errand++) {
            trials.push_back(&all_.emplace_back(connect(), static_cast<Errand>(errand),
                                                static_cast<uint16_t>(all_.size() + 1)));
        }
        for (const Host *host : deaf) {
            drop(*host, rail);
        }
        for (Trial *trial : trials) {
            trial->post();
        }
        for (Trial *trial : trials) {
            drive([&] { return trial->has_ended(); });
            closed |= lanes_closed(trial->link) != 0;
            trial->take_result();
        }
        const bool quick = log.count("in doubt: it is silent, though the peer answers") > 0 &&
                           log.count("in doubt: it has been silent for long") == 0;

        /* A lane is trusted again only once it has delivered all that it held. */
        mend(rail);
        for (Trial *trial : trials) {
            drive([&] { return is_whole(trial->link); });
        }
        drive_for(20 * millisecond);
        for (Trial *trial : trials) {
            trial->expect_nothing_more();
            expect_to_work(trial->link);
        }
        return quick && !closed;
    }

    std::deque<Trial> all_;
};

using slow_silence = silence;

TEST_F(silence, every_operation_leaves_the_carrier_by_the_quick_rule_and_takes_effect_once)
{
    survive("rail0", {&a(), &b()});
}

TEST_F(silence, chunks_leave_another_lane_by_the_quick_rule_and_never_land_late)
{
    survive("rail1", {&b()}, {"PLAIT_ENCRYPT=n"});
}

TEST_F(slow_silence, is_survived_on_a_plain_carrier_when_only_the_data_is_lost)
{
    survive("rail0", {&b()}, {"PLAIT_ENCRYPT=n"});
}

TEST_F(slow_silence, is_survived_on_the_carrier_when_only_the_answers_are_lost)
{
    survive("rail0", {&a()});
}

TEST_F(slow_silence, is_survived_on_another_lane_when_only_the_answers_are_lost)
{
    survive("rail1", {&a()});
}

/* ---- Wrong guesses ---- */

/* A rail between two tap devices, which holds each packet back. Not every kernel has netem. */
class LongRail
{
public:
    LongRail(const Host &a, const Host &b, unsigned number, uint64_t delay)
        : ends_{open_end(a, number, 1), open_end(b, number, 2)}, delay_(delay)
    {
    }

    ~LongRail()
    {
        stopping_ = true;
        thread_.join();
        close(ends_[0].fd);
        close(ends_[1].fd);
    }

    static bool is_possible() { return access("/dev/net/tun", R_OK | W_OK) == 0; }

private:
    struct Packet {
        uint64_t due;
        int to;
        Bytes bytes;
    };

    static pollfd open_end(const Host &host, unsigned number, unsigned end)
    {
        const std::string name = "rail" + std::to_string(number);
        ifreq request{};

        host.enter();
        const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
        request.ifr_flags = IFF_TAP | IFF_NO_PI;
        name.copy(request.ifr_name, IFNAMSIZ - 1);
        if (ioctl(fd, TUNSETIFF, &request) != 0) {
            give_up(std::string("cannot make a tap device: ") + strerror(errno));
        }
        host.run("ip address add 10.0." + std::to_string(number) + "." + std::to_string(end) +
                 "/24 dev " + name + "; ip link set " + name + " up");
        return {fd, POLLIN, 0};
    }

    void carry()
    {
        std::deque<Packet> packets;
        uint8_t bytes[2048];

        while (!stopping_) {
            poll(ends_, 2, 1);
            for (unsigned end = 0; end < 2; end++) {
                for (ssize_t length; (length = read(ends_[end].fd, bytes, sizeof bytes)) > 0;) {
                    packets.push_back({now() + delay_, ends_[1 - end].fd, {bytes, bytes + length}});
                }
            }
            for (; !packets.empty() && packets.front().due <= now(); packets.pop_front()) {
                const Packet &packet = packets.front();
                (void)!write(packet.to, packet.bytes.data(), packet.bytes.size());
            }
        }
    }

    pollfd ends_[2];
    uint64_t delay_;
    std::atomic<bool> stopping_{false};
    std::thread thread_{&LongRail::carry, this};
};

class slow_wrong_guess : public two_rails
{
protected:
    /* Only the client makes progress for a while. */
    void leave_the_server_out_for(uint64_t duration) const
    {
        const auto is_over = passing_of(duration);

        until([&] {
            plait_worker_progress((*client)->worker());
            return is_over();
        });
    }

    /* All bytes beyond the messages' own count as repeated. A guess is paid for only afterwards, so
     * an early one can take more rounds to make up for. */
    void expect_little_waste(
        unsigned least_rounds, const std::function<void()> &meanwhile = [] {})
    {
        start();
        const Link link = connect();
        const Bytes sent = pattern(200 * KiB);
        const uint64_t before = link.out->counters().bytes_sent;
        const uint64_t deadline = now() + default_patience;
        uint64_t needed = 0;

        for (unsigned round = 0;
             round < least_rounds || link.out->counters().bytes_sent - before > needed * 101 / 100;
             round++) {
            ASSERT_TRUE(round <= least_rounds || now() < deadline)
                << link.out->counters().bytes_sent - before << " bytes sent for " << needed;
            Bytes received[] = {Bytes(8 * KiB), Bytes(sent.size()), Bytes(8 * KiB)};
            Ops ops;

            for (Bytes &buffer : received) {
                ops.push_back((*server)->recv(buffer));
                client->enter();
                ops.push_back(link.out->send(Buffer(sent).part(0, buffer.size())));
                needed += buffer.size();
            }
            meanwhile();
            for (const Op &op : ops) {
                must(outcome(op));
            }
            for (const Bytes &buffer : received) {
                EXPECT_BYTES(Buffer(sent).part(0, buffer.size()), buffer);
            }
        }
        EXPECT_EQ(0u, lanes_closed(link));
    }
};

TEST_F(slow_wrong_guess, is_cheap_with_a_busy_peer)
{
    lay_rails();
    expect_little_waste(8, [this] {
        for (unsigned calls = 0; calls < 3; calls++) {
            leave_the_server_out_for(20 * millisecond);
            plait_worker_progress((*server)->worker());
        }
    });
}

/* For longer than a silent lane is kept, and with chunks that it has asked for. */
TEST_F(slow_wrong_guess, is_cheap_with_a_stopped_peer)
{
    lay_rails();
    expect_little_waste(1, [this] {
        plait_worker_progress((*client)->worker());
        plait_worker_progress((*server)->worker());
        leave_the_server_out_for(1300 * millisecond);
    });
}

TEST_F(slow_wrong_guess, is_cheap_with_50_ms_of_delay)
{
    if (!LongRail::is_possible()) {
        GTEST_SKIP() << "this user cannot open /dev/net/tun";
    }
    const LongRail first(a(), b(), 0, 50 * millisecond);
    const LongRail second(a(), b(), 1, 50 * millisecond);

    expect_little_waste(4);
}

TEST_F(slow_wrong_guess, is_cheap_with_one_packet_in_a_hundred_lost)
{
    lay_rails();
    for (const Host *host : {&a(), &b()}) {
        host->run("ip link set rail0 gso_max_segs 1; ip link set rail1 gso_max_segs 1;"
                  "nft 'table inet lossy { chain lose { type filter hook prerouting priority 0;"
                  " numgen random mod 100 == 0 drop; }; }'");
    }
    expect_little_waste(100);
}

TEST_F(slow_wrong_guess, is_cheap_at_10_mbit_per_second)
{
    lay_rails();
    /* Such a bucket lets whole trains of packets through, 50 ms apart. */
    for (const Host *host : {&a(), &b()}) {
        host->run("for rail in rail0 rail1; do"
                  " tc qdisc add dev $rail root tbf rate 10mbit burst 128k latency 50ms; done");
    }
    expect_little_waste(10);
}

} // namespace
