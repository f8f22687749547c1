/* Sleeping: no wake-up is lost, and an idle worker stays asleep. */
#include "shapes.h"

#include <csignal>
#include <poll.h>

namespace
{

constexpr int patience_ms = default_patience / millisecond;

/* Sleeps on the descriptor whenever there is nothing to do, as an event loop would. */
void sleep_until(const Peer &peer, const std::function<bool()> &condition)
{
    pollfd entry{peer.info().fd, POLLIN, 0};
    while (!condition()) {
        if (plait_worker_progress(peer.worker()) == 0 && !condition() &&
            plait_worker_arm(peer.worker()) == PLAIT_OK && poll(&entry, 1, patience_ms) == 0) {
            give_up("a wake-up was lost");
        }
    }
}

plait_status_t sleep_on(const Peer &peer, const Op &op)
{
    sleep_until(peer, [&] { return !op.pending(); });
    return op.status();
}

bool is_woken(const Peer &peer)
{
    pollfd entry{peer.info().fd, POLLIN, 0};
    return poll(&entry, 1, patience_ms) == 1;
}

/* A timer could hide a lost wake-up, so the peer timeout is longer than the test's patience. */
const Settings no_timers = {"PLAIT_PEER_TIMEOUT=1000s"};

void ping_pong_asleep(const Path &path, uint64_t rounds, size_t length)
{
    SplitPair pair(
        path,
        [&](Peer &target, Endpoint &to_initiator, const Channel &) {
            Bytes ball(length);
            for (uint64_t round = 0; round < rounds; round++) {
                must(sleep_on(target, target.recv(ball, round)));
                must(sleep_on(target, to_initiator.send(ball, round)));
            }
        },
        no_timers);

    const Bytes served = pattern(length);
    Bytes returned(length);
    for (uint64_t round = 0; round < rounds; round++) {
        must(sleep_on(pair.initiator(), pair.to_target().send(served, round)));
        must(sleep_on(pair.initiator(), pair.initiator().recv(returned, round)));
    }
    EXPECT_BYTES(served, returned);
}

} // namespace

using sleepers = PairTest;
RUN_OVER(sleepers, each_remote_transport());

TEST_P(sleepers, lose_no_wake_up_in_ping_pongs)
{
    ping_pong_asleep(path(), 5000, 8);
    ping_pong_asleep(path(), 200, medium);
    ping_pong_asleep(path(), 20, 4 * MiB);
}

TEST_P(sleepers, are_woken_when_a_full_lane_has_room_again)
{
    constexpr unsigned count = 300;
    SplitPair pair(
        path(),
        [](Peer &target, Endpoint &, const Channel &) {
            target.handle(1, [](plait_message_t *) {});
        },
        no_timers + Settings{"PLAIT_LOG_LEVEL=error"});
    const Bytes data(64 * KiB);
    Ops sends;
    pair.child().stop();
    for (unsigned index = 0; index < count; index++) {
        sends.push_back(pair.to_target().am_send(1, {}, data, PLAIT_OP_EAGER));
    }
    fall_asleep(pair.initiator());
    ASSERT_TRUE(sends.back().pending());

    pair.child().resume();

    EXPECT_EQ(PLAIT_OK, sleep_on(pair.initiator(), sends.back()));
}

TEST_P(sleepers, are_woken_by_a_new_peer)
{
    Child sender([](const Channel &parent) {
        Peer peer(path().settings + no_timers);
        const Endpoint &to_parent = peer.connect(parent.hear());
        must(sleep_on(peer, to_parent.send({}, 0, PLAIT_OP_SYNC)));
    });
    configure(no_timers);
    const Op receive = target().recv({});
    fall_asleep(target());

    sender.tell(target().address());

    EXPECT_EQ(PLAIT_OK, sleep_on(target(), receive));
    EXPECT_EQ(0, sender.wait());
}

TEST_P(sleepers, are_woken_by_the_death_of_a_peer)
{
    SplitPair pair(
        path(), [](Peer &, Endpoint &, const Channel &) {}, no_timers);
    fall_asleep(pair.initiator());

    pair.child().kill();

    sleep_until(pair.initiator(), [&] { return pair.to_target().failure != PLAIT_OK; });
    EXPECT_EQ(PLAIT_ERR_RESET, pair.to_target().failure);
}

TEST_P(sleepers, wake_rarely_while_idle)
{
    warm_up();
    finish(to_target().flush());
    progress_for(100 * millisecond);

    unsigned wakes = 0;
    for (const uint64_t end = now() + 500 * millisecond; now() < end; wakes++) {
        plait_worker_progress(initiator().worker());
        plait_worker_wait(initiator().worker(),
                          static_cast<int>((end - now()) / millisecond % 1000) + 1);
    }

    EXPECT_LE(wakes, 10U);
}

using waking = PairTest;
RUN_OVER(waking, each_transport());

TEST_P(waking, a_worker_with_a_message_to_read_does_not_sleep)
{
    configure(no_timers);
    warm_up();
    const Op receive = target().recv({});
    const Op send = to_target().send({});
    sleep_on(initiator(), send);

    if (receive.pending() && plait_worker_arm(target().worker()) == PLAIT_OK) {
        EXPECT_TRUE(is_woken(target()));
    }
    EXPECT_EQ(PLAIT_OK, sleep_on(target(), receive));
}

TEST_P(waking, a_deadline_or_a_cancel_after_arming_wakes_the_worker)
{
    configure(no_timers);
    warm_up();
    const Op cancelled = target().recv({});
    fall_asleep(target());
    cancelled.cancel();
    EXPECT_TRUE(is_woken(target()));
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(cancelled));

    fall_asleep(target());
    const Op timed = target().recv({}, 0, 0, Options().timeout(5 * millisecond));
    EXPECT_TRUE(is_woken(target()));
    EXPECT_EQ(PLAIT_ERR_DEADLINE, plait_op_wait(target().worker(), timed.raw()));
}

TEST(signals, one_that_comes_first_is_consumed_by_the_next_arm)
{
    const Peer peer;
    settle();

    plait_worker_signal(peer.worker());
    settle();

    EXPECT_EQ(PLAIT_ERR_BUSY, plait_worker_arm(peer.worker()));
    EXPECT_EQ(PLAIT_OK, plait_worker_arm(peer.worker()));
    plait_worker_signal(peer.worker());
    EXPECT_TRUE(is_woken(peer));
}

TEST(signals, one_from_a_signal_handler_ends_an_endless_sleep)
{
    Child sleeper([](const Channel &parent) {
        static plait_worker_t *worker;
        const Peer peer;
        worker = peer.worker();
        (void)signal(SIGUSR1, [](int) { plait_worker_signal(worker); });
        parent.tell();
        EXPECT_EQ(PLAIT_OK, plait_worker_wait(worker, -1));
    });
    sleeper.hear();

    kill(sleeper.pid(), SIGUSR1);

    EXPECT_EQ(0, sleeper.wait());
}

TEST(signals, without_one_a_sleep_lasts_until_its_timeout)
{
    const Peer peer;
    settle();
    const uint64_t start = now();

    EXPECT_EQ(PLAIT_ERR_DEADLINE, plait_worker_wait(peer.worker(), 0));
    EXPECT_EQ(PLAIT_ERR_DEADLINE, plait_worker_wait(peer.worker(), 10));
    EXPECT_GE(now() - start, 10 * millisecond);
}

using slow_sleepers = PairTest;
RUN_OVER(slow_sleepers, unencrypted(each_remote_transport()));

TEST_P(slow_sleepers, lose_no_wake_up_in_a_million_ping_pongs)
{
    ping_pong_asleep(path(), 1000000, 8);
}
