/* Many lanes on one device: what they lock, and that none can keep the others from its buffers. */
#include "lab.h"

#include <deque>
#include <utility>

class sharing : public Lab
{
protected:
    using Endpoints = std::vector<const Endpoint *>;

    /* The cache would lock the test's own buffers for as long as the allocator keeps them. */
    void connect(const Settings &settings = {})
    {
        Lab::connect(settings + Settings{"PLAIT_REG_CACHE=n"});
    }

    /* A worker that is destroyed would wait for its peer to have a receive for every goodbye. */
    void TearDown() override
    {
        for (const Endpoint *endpoint : there) {
            endpoint->close(PLAIT_OP_FORCE);
        }
        settle();
        Lab::TearDown();
    }

    /* Further sessions between the two peers, each with a lane of its own. */
    void add_sessions(size_t count)
    {
        for (size_t i = 0; i < count; i++) {
            there.push_back(&initiator().connect(target()));
            back.push_back(&target().connect(initiator()));
            expect_paired(*there.back(), *back.back());
        }
        finish(initiator().flush());
        finish(target().flush());
    }

    /* False if the process may not have the descriptors. */
    bool connect_a_thousand()
    {
        rlimit files{};

        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = std::max<rlim_t>(files.rlim_cur, 4000);
        if (setrlimit(RLIMIT_NOFILE, &files) != 0) {
            return false;
        }
        connect({"PLAIT_TLS=rc_verbs"});
        add_sessions(999);
        return true;
    }

    /* Each session puts `from` and gets it back into `to`, all at once. */
    void put_and_get(const Region &region, Buffer from, Buffer to)
    {
        std::deque<Key> keys;
        Ops puts, gets;

        fill(to, 0);
        for (const Endpoint *endpoint : there) {
            puts.push_back(endpoint->put(from, keys.emplace_back(endpoint->unpack(region))));
        }
        finish(puts);
        for (size_t i = 0; i < there.size(); i++) {
            gets.push_back(there[i]->get(to, keys[i]));
        }
        finish(gets);
        EXPECT_BYTES(from, to);
    }

    Ops flood(const Endpoints &endpoints, size_t each) const
    {
        Ops sends;

        for (const Endpoint *endpoint : endpoints) {
            for (size_t i = 0; i < each; i++) {
                sends.push_back(endpoint->send(data, flood_tag));
            }
        }
        return sends;
    }

    void expect_flood(const Peer &peer, size_t count) const
    {
        Bytes received(data.size());

        for (size_t i = 0; i < count; i++) {
            finish(peer.recv(received, flood_tag));
            ASSERT_BYTES(data, received);
        }
        EXPECT_FALSE(peer.probe(flood_tag));
    }

    /* Ends a lane while the first packets of a SEND are in one of the target's receives. */
    void cut_off_a_send()
    {
        Peer sender(initiator().context());
        const Endpoint &endpoint = sender.connect(target());

        finish(endpoint.send({}, 1));
        finish(target().recv({}, 1));
        finish(endpoint.flush());
        strict_controls()->stall_sends = true;
        strict_controls()->stalled = 0;
        const Op send = endpoint.send(data, flood_tag);

        until([] { return strict_controls()->stalled > 0; });
        sender.destroy_worker();
        until([&] { return strict_queue_pairs(&far()) == 3; });
        strict_controls()->stall_sends = false;
    }

    static constexpr uint64_t flood_tag = 9;
    const Bytes data = pattern(16 * KiB);
    const Log log;
    Endpoints there;
    Endpoints back;
};

using slow_sharing = sharing;

TEST_F(slow_sharing, a_thousand_peers_lock_less_than_16_mib_with_the_drivers_queues)
{
    if (!connect_a_thousand()) {
        GTEST_SKIP() << "it needs 4000 descriptors";
    }
    const Ops sends = flood(there, 2), replies = flood(back, 2);

    expect_flood(target(), sends.size());
    expect_flood(initiator(), replies.size());
    for (const strict_device_t *device : {&near(), &far()}) {
        RecordProperty(port_name(*device), static_cast<int>(strict_locked(device) / KiB));
        EXPECT_LT(strict_locked(device), 16 * MiB);
    }
}

TEST_F(slow_sharing, puts_and_gets_of_a_thousand_peers_lock_no_more_but_to_stage_small_ones)
{
    constexpr size_t length = 32 * KiB, staging = 64 * KiB;

    if (!connect_a_thousand()) {
        GTEST_SKIP() << "it needs 4000 descriptors";
    }
    Bytes from = pattern(length), to(length), room(length), direct_room(length);
    const Region source = initiator().map(from), sink = initiator().map(to);
    const Region ordinary = target().map(room), direct = map_direct(target(), direct_room);

    near().counts = far().counts = {};
    put_and_get(ordinary, from, to);
    put_and_get(direct, from, to);
    EXPECT_GE(near().counts.read_bytes, 2 * there.size() * length);
    EXPECT_GE(near().counts.written_bytes, there.size() * length);
    const size_t locked = strict_locked(&near());

    RecordProperty("large", static_cast<int>(locked / KiB));
    EXPECT_LT(locked, 16 * MiB);

    put_and_get(direct, Buffer(from).part(0, 8), Buffer(to).part(0, 8));
    RecordProperty("small", static_cast<int>(strict_locked(&near()) / KiB));
    RecordProperty("target", static_cast<int>(strict_locked(&far()) / KiB));
    EXPECT_LT(strict_locked(&near()), 16 * MiB + there.size() * staging);
    EXPECT_LT(strict_locked(&far()), 16 * MiB);
}

TEST_F(sharing, one_lane_locks_less_than_a_mib)
{
    connect();
    const Ops sends = flood({&to_target()}, 1);

    expect_flood(target(), 1);
    EXPECT_LT(std::max(strict_locked(&near()), strict_locked(&far())), MiB);
}

TEST_F(sharing, a_peer_that_floods_a_busy_worker_leaves_receives_for_the_others)
{
    connect({"PLAIT_TLS=rc_verbs"});
    add_sessions(1);
    target().pause();
    const Ops sends = flood(there, 200);

    settle();
    const uint64_t before = near().counts.sent_bytes;
    const Op send = to_target().send(data, flood_tag);

    until([&] { return near().counts.sent_bytes >= before + data.size(); });
    target().resume();
    expect_flood(target(), sends.size() + 1);
    EXPECT_EQ(0U, far().counts.not_ready);
}

TEST_F(sharing, a_peer_that_sends_without_credit_loses_its_lane_and_no_other_does)
{
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4", "PLAIT_LOG_LEVEL=info"});
    add_sessions(1);
    settle();
    target().pause();
    near().repeats = 4;
    const Op send = there[0]->send(Buffer(data).part(0, 8), flood_tag);

    until([&] { return near().repeats == 0; });
    target().resume();
    until([&] { return log.count("the peer sent what no Plait would") > 0; });

    Bytes received(8);

    finish(target().recv(received, flood_tag));
    expect_paired(*there[0], *back[0]);
    expect_paired(to_target(), to_initiator());
    EXPECT_FALSE(target().probe(flood_tag));
    /* A late acknowledgement of the other session may have been the SEND that was repeated. */
    EXPECT_EQ(1U, back[0]->counters().failovers + to_initiator().counters().failovers);
}

/* The repeat is within the receiver's bound, so it gives back one credit more than was spent. */
TEST_F(sharing, a_peer_that_gives_back_credits_that_were_not_spent_loses_its_lane)
{
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_LOG_LEVEL=info"});
    settle();
    near().repeats = 1;
    chat_until([&] { return log.count("the peer gave back credits not its own") > 0; });
    expect_paired(to_target(), to_initiator());
    EXPECT_EQ(1U, to_target().counters().failovers);
}

/* The lanes are silent for longer than they may be, but for their bulk queue pairs. */
TEST_F(sharing, a_busy_worker_that_runs_out_of_receives_keeps_its_lanes_and_can_be_read)
{
    connect({"PLAIT_RC_DEPTH=4", "PLAIT_LANE_TIMEOUT=auto"});
    add_sessions(21);
    for (const Endpoint *endpoint : there) {
        until([&] {
            const uint64_t before = bytes_over(*endpoint, "rc_verbs");
            const Ops send = flood({endpoint}, 1);

            expect_flood(target(), 1);
            return bytes_over(*endpoint, "rc_verbs") > before + data.size();
        });
    }
    const Region region = target().map(data);
    const Key key = there.back()->unpack(region);
    const uint64_t connections = near().counts.connections;
    Bytes got(data.size());

    finish(initiator().flush());
    target().pause();
    const Ops sends = flood(there, 1);

    until([&] { return far().counts.not_ready > 0; });
    progress_for(300 * millisecond);
    finish(there.back()->get(got, key));
    EXPECT_BYTES(data, got);
    target().resume();
    expect_flood(target(), sends.size());
    EXPECT_EQ(0U, initiator().traffic("rc_verbs").counters.failovers);
    EXPECT_EQ(connections, near().counts.connections);
}

TEST_F(sharing, a_send_that_is_done_needs_no_more_of_its_sender_when_receives_run_out)
{
    size_t done = 0;

    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4"});
    add_sessions(12);
    far().counts = {};
    target().pause();
    until([&] {
        for (const Endpoint *endpoint : there) {
            done +=
                plait_tag_send(endpoint->raw(), data.data(), 8, 1, nullptr, nullptr) == PLAIT_OK;
        }
        return far().counts.not_ready > 0;
    });
    initiator().pause();
    target().resume();
    for (Bytes received(8); done > 0; done--) {
        finish(target().recv(received, 1));
    }
    initiator().resume();
}

/* Their SENDs wait for receives, and hold more buffers than the pool was meant to have. */
TEST_F(sharing, peers_that_stand_still_keep_no_other_from_being_sent_to)
{
    constexpr size_t stopped = 40, buffer = 17 * KiB;

    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4"});
    add_sessions(stopped);
    const Peer other(target().context());
    const Endpoint &to_other = initiator().connect(other);

    expect_delivery(to_other, other);
    const size_t before = strict_locked(&near());

    target().pause();
    const Ops sends = flood(there, 8);

    until([&] { return strict_locked(&near()) > before + 16 * buffer; });
    const Ops others = flood({&to_other}, 50);

    expect_flood(other, others.size());
    EXPECT_LE(strict_locked(&near()), before + (16 + stopped + 4) * buffer);
    target().resume();
    expect_flood(target(), sends.size());
    EXPECT_EQ(0U, initiator().traffic("rc_verbs").counters.failovers);
}

/* Each step of the pool's growth follows a wait, and the other peer is the last in the queue. */
TEST_F(slow_sharing, many_that_stand_still_make_the_pool_grow_in_few_steps)
{
    unsigned steps = 0;

    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4"});
    add_sessions(200);
    const Peer other(target().context());
    const Endpoint &to_other = initiator().connect(other);
    Bytes received(data.size());

    expect_delivery(to_other, other);
    target().pause();
    const Ops sends = flood(there, 1), last = flood({&to_other}, 1);
    const Op receive = other.recv(received, flood_tag);

    until([&, locked = strict_locked(&near())]() mutable {
        const size_t now = strict_locked(&near());

        steps += std::exchange(locked, now) < now;
        return !receive.pending();
    });
    EXPECT_BYTES(data, received);
    EXPECT_LE(steps, 20U) << "four buffers at a time would take over 40";
    target().resume();
    expect_flood(target(), sends.size());
    settle();
}

TEST_F(sharing, a_lane_that_ends_in_the_middle_of_a_send_gives_its_receive_back)
{
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_ACK_TIMEOUT=1ms"});
    for (unsigned round = 0; round < 3; round++) {
        cut_off_a_send();
    }
    EXPECT_EQ(0U, far().counts.lost_receives);
    EXPECT_EQ(3U, log.count("1 RDMA lanes were closed before their peers took the last bytes"));
    EXPECT_EQ(0U, to_target().counters().failovers);
}

TEST_F(sharing, a_device_that_loses_such_receives_gets_a_new_queue_before_all_are_gone)
{
    constexpr unsigned receives = 8;

    far().loses_half_filled_receives = true;
    far().limits.max_srq_wr = receives;
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4", "PLAIT_RC_ACK_TIMEOUT=1ms"});
    while (far().counts.lost_receives <= receives) {
        cut_off_a_send();
        for (unsigned i = 0; i < receives; i++) {
            expect_paired(to_initiator(), to_target());
        }
    }
    EXPECT_GT(to_initiator().counters().failovers, 0U);
}
