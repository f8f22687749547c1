/* A tcp connection that breaks is redialled, with nothing lost or repeated. */
#include "traffic.h"

#include <set>

class resets : public PairTest
{
protected:
    /* Breaks the connections that the test has made: by a reset, which discards what is queued, or
     * by a shutdown. */
    void cut(bool by_reset, bool both_ends = true)
    {
        for (const int fd : connected_sockets()) {
            if (inherited_.count(fd) != 0) {
                continue;
            }
            const sockaddr nowhere = {AF_UNSPEC, {}};
            if (!by_reset || connect(fd, &nowhere, sizeof(nowhere)) != 0) {
                shutdown(fd, SHUT_RDWR);
            }
            if (!both_ends) {
                return;
            }
        }
    }

    /* Makes progress until `done`, cutting at seeded moments as long as data has moved. */
    void cut_until(const std::function<bool()> &done, uint64_t bytes_between_cuts)
    {
        Random random(bytes_between_cuts);
        unsigned cuts = 0;
        uint64_t next = moved();
        until([&] {
            if (moved() >= next && cuts < 8) {
                cut(cuts % 2 == 0, random.one_in(2));
                cuts++;
                next = moved() + 1 + random.below(2 * bytes_between_cuts);
            }
            return done();
        });
        until([&] { return to_target().counters().failovers > 0; });
        EXPECT_EQ(PLAIT_OK, to_target().failure);
        EXPECT_EQ(PLAIT_OK, to_initiator().failure);
    }

private:
    uint64_t moved() { return to_initiator().counters().bytes_received; }

    static std::set<int> connected_sockets()
    {
        std::set<int> sockets;
        for (int fd = 0; fd < 1024; fd++) {
            plait_sockaddr_t peer{};
            socklen_t length = sizeof(peer);
            if (getpeername(fd, &peer.any, &length) == 0 &&
                (peer.any.sa_family == AF_INET || peer.any.sa_family == AF_INET6)) {
                sockets.insert(fd);
            }
        }
        return sockets;
    }

    const std::set<int> inherited_ = connected_sockets();
};
RUN_OVER(resets, paths_named({"tcp"}));

TEST_P(resets, small_operations_take_effect_once_and_in_order)
{
    constexpr unsigned count = 3000;
    const Bytes stream = pattern(count);
    Bytes streamed(count);
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);
    const auto &arrivals = target().collect(1);
    warm_up();

    Ops ops;
    std::vector<Fetch> fetches;
    ops.push_back(to_initiator().stream_recv(streamed, PLAIT_OP_WAIT_ALL));
    cut_until(
        [&] {
            const size_t index = fetches.size();
            ops.push_back(to_target().send({}, index));
            ops.push_back(to_target().am_send(1, buffer_of(stream[index])));
            ops.push_back(to_target().stream_send(buffer_of(stream[index])));
            fetches.push_back(to_target().fetch_add(key, 1));
            if (index % 100 == 99) {
                wait(fetches[index - 50]);
            }
            return fetches.size() == count;
        },
        20 * KiB);
    finish(to_target().flush());

    finish(ops);
    EXPECT_BYTES(stream, streamed);
    EXPECT_EQ(count, counter.word());
    ASSERT_EQ(count, arrivals.size());
    Bytes fetched(count);
    for (unsigned index = 0; index < count; index++) {
        const Op receive = target().recv({}, 0, 0);
        finish(receive);
        ASSERT_EQ(index, receive.tag());
        ASSERT_EQ(stream[index], arrivals[index].header.at(0));
        ASSERT_EQ(0, fetched.at(wait(fetches[index]))++);
    }
    EXPECT_FALSE(target().probe(0, 0));
    EXPECT_GT(to_target().counters().replays, 0U);
}

TEST_P(resets, bulk_transfers_in_both_directions_resume)
{
    const Bytes data = pattern(8 * MiB);
    Bytes received(data.size()), fetched(data.size());
    const Region source = target().map(data), sink = target().map(data.size());
    const Key from = to_target().unpack(source), to = to_target().unpack(sink);
    warm_up();

    Ops ops;
    ops.push_back(target().recv(received));
    ops.push_back(to_target().send(data));
    ops.push_back(to_target().put(data, to));
    ops.push_back(to_target().get(fetched, from));
    ops.push_back(to_target().flush());
    cut_until([&] { return !ops[0].pending() && !ops.back().pending(); }, MiB);

    finish(ops);
    EXPECT_BYTES(data, received);
    EXPECT_BYTES(data, fetched);
    EXPECT_BYTES(data, sink);
}

TEST_P(resets, the_application_hears_of_the_lane_going_down_and_coming_back)
{
    warm_up();
    const unsigned ups = to_target().count(PLAIT_EVENT_LANE_UP);

    cut(true);
    expect_delivery(to_initiator(), initiator());

    EXPECT_GE(to_target().count(PLAIT_EVENT_LANE_DOWN), 1U);
    EXPECT_GT(to_target().count(PLAIT_EVENT_LANE_UP), ups);
    EXPECT_EQ(PLAIT_OK, to_target().info().status);
}

TEST_P(resets, a_closed_endpoint_still_replays_what_it_had_sent)
{
    warm_up();
    target().pause();
    finish(to_target().send({}, 7));
    finish(to_target().close());

    cut(true);
    target().resume();

    EXPECT_EQ(PLAIT_OK, wait(target().recv({}, 7)));
    until([&] { return to_initiator().count(PLAIT_EVENT_PEER_CLOSED) == 1; });
}

TEST_P(resets, a_client_rejoins_through_a_listener_that_was_destroyed)
{
    Listener &listener = target().listen(path().by_cm() ? path().listen_at : "127.0.0.1:0");
    const Endpoint &to_server = initiator().connect(listener.sockaddr());
    const Endpoint &to_client = target().accept(listener.next_request());
    expect_paired(to_server, to_client);
    listener.destroy();

    cut(true);

    expect_paired(to_server, to_client);
    EXPECT_TRUE(listener.requests.empty());
}
