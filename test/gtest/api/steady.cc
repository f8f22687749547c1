/* A socket with steady traffic leaves the worker's poll set, and none of its input is missed. */
#include "shapes.h"

#include <filesystem>
#include <fstream>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

class steady_sockets : public PairTest
{
protected:
    void begin()
    {
        connect();
        make_steady();
    }

    /* The target gets one more peer, beside the initiator. */
    void connect(const Settings &settings = {})
    {
        /* Idle workers then wake, and speak to each other, only once a second. */
        const Settings quiet = {"PLAIT_PEER_TIMEOUT=1000s"};

        configure(quiet + settings);
        warm_up();
        other_ = std::make_unique<Peer>(path().settings + quiet);
        if (path().by_cm()) {
            Listener &listener = target().listen(path().listen_at);

            from_other_ = &other_->connect(listener.sockaddr());
            to_other_ = &target().accept(listener.next_request());
        } else {
            from_other_ = &other_->connect(target());
            to_other_ = &target().connect(*other_);
        }
        deliver(*from_other_);
    }

    /* The initiator sends until the target's poll set has one descriptor fewer. */
    void make_steady()
    {
        settle();
        whole_set_ = polled();
        until([&] {
            deliver(to_target());
            return is_set_aside();
        });
    }

    bool is_set_aside() { return polled() < whole_set_; }

    void deliver(const Endpoint &from)
    {
        const Bytes sent = pattern(8);
        Bytes received(sent.size());
        const Op send = from.send(sent);

        finish(target().recv(received));
        finish(send);
        EXPECT_BYTES(sent, received);
    }

    static void set_send_buffers(int size)
    {
        for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            setsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_SNDBUF, &size,
                       sizeof size);
        }
    }

    Peer &other() const { return *other_; }
    const Endpoint &from_other() const { return *from_other_; }
    const Endpoint &to_other() const { return *to_other_; }

private:
    unsigned polled()
    {
        std::ifstream lines("/proc/self/fdinfo/" + std::to_string(target().info().fd));
        unsigned count = 0;

        for (std::string line; std::getline(lines, line);) {
            count += line.rfind("tfd:", 0) == 0 ? 1 : 0;
        }
        return count;
    }

    std::unique_ptr<Peer> other_;
    const Endpoint *from_other_ = nullptr;
    const Endpoint *to_other_ = nullptr;
    unsigned whole_set_ = 0;
};

RUN_OVER(steady_sockets, paths_named({"tcp4", "tls_wireup"}));

TEST_P(steady_sockets, are_polled_again_before_the_worker_sleeps)
{
    begin();

    fall_asleep(target());

    EXPECT_FALSE(is_set_aside());
    deliver(to_target());
}

TEST_P(steady_sockets, are_served_by_the_progress_thread_once_the_application_leaves)
{
    connect({"PLAIT_PROGRESS_THREAD=y"});
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);
    make_steady();

    target().pause();

    until([&] { return !is_set_aside(); });
    EXPECT_EQ(0U, wait(to_target().fetch_add(key, 1)));
}

TEST_P(steady_sockets, go_on_sending_after_they_were_full)
{
    connect();
    const Bytes source = pattern(4 * MiB);
    Bytes fetched(source.size());
    const Region region = target().map(source);
    const Key key = to_target().unpack(region);
    set_send_buffers(128 * KiB);
    make_steady();

    finish(to_target().get(fetched, key));

    EXPECT_BYTES(source, fetched);
}

TEST_P(steady_sockets, are_polled_again_once_they_are_quiet)
{
    begin();

    until([&] { return !is_set_aside(); });

    deliver(to_target());
}

TEST_P(steady_sockets, are_polled_again_when_another_peer_speaks)
{
    begin();

    deliver(from_other());

    EXPECT_FALSE(is_set_aside());
    deliver(to_target());
}

TEST_P(steady_sockets, are_polled_again_when_another_socket_fills)
{
    connect();
    Bytes data(32 * MiB);
    const Region region = target().map(data.size());
    const Key key = from_other().unpack(region);
    set_send_buffers(4 * KiB);
    const Op get = from_other().get(data, key);
    until([&] { return to_other().counters().bytes_sent > 4 * KiB; });
    other().pause();
    make_steady();

    set_send_buffers(128 * KiB);
    for (unsigned round = 0; round < 100; round++) { /* too few for a lane to count as quiet */
        progress();
    }

    EXPECT_FALSE(is_set_aside());
    deliver(to_target());
}

TEST_P(steady_sockets, report_their_peers_end)
{
    begin();

    initiator().destroy_worker();

    EXPECT_NE(PLAIT_OK, to_initiator().wait_for_failure());
}

TEST_P(steady_sockets, are_still_read_if_the_poll_set_refuses_them)
{
    Child child([&](const Channel &) {
        begin();
        forbid(SYS_epoll_ctl);

        progress_for(50 * millisecond); /* until the last acknowledgements have gone */
        for (unsigned round = 0; round < 10000; round++) {
            progress();
        }
        deliver(to_target());
        deliver(from_other());
        deliver(to_target());
        /* Sleeps that only the timers ended would outlast the child's patience. */
        for (unsigned sleep = 0; sleep < 100; sleep++) {
            pollfd entry{target().info().fd, POLLIN, 0};

            progress();
            fall_asleep(target());
            EXPECT_EQ(1, poll(&entry, 1, -1));
        }

        EXPECT_TRUE(is_set_aside());
        EXPECT_EQ(PLAIT_OK, to_initiator().failure);
    });

    EXPECT_EQ(0, child.wait());
}
