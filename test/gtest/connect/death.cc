/* Peers that are killed, peers that are only busy, and processes that fork. */
#include "traffic.h"

#include <csignal>
#include <unistd.h>

namespace
{

/* Long enough that only a death that is noticed, and not a timeout, ends a wait. */
const Settings never_time_out = {"PLAIT_PEER_TIMEOUT=1000s"};

void do_nothing(Peer &, Endpoint &, const Channel &) {}

} // namespace

using killed_peer = PairTest;
RUN_OVER(killed_peer, remote_paths());

TEST_P(killed_peer, ends_every_pending_operation_and_then_calls_back_once)
{
    SplitPair pair(
        path(),
        [](Peer &target, Endpoint &to_initiator, const Channel &parent) {
            const Region region = target.map(bulk);
            const Op send = to_initiator.send(region, 1);
            parent.tell(region.key());
            parent.hear();
        },
        never_time_out);
    Endpoint &endpoint = pair.to_target();
    const Key key = endpoint.unpack(pair.child().hear());
    plait_message_t *announced = pair.initiator().claim(1);
    const Bytes data(bulk);
    Bytes sink(bulk);
    pair.child().stop();

    Ops ops;
    ops.push_back(endpoint.send(data));
    ops.push_back(endpoint.send({}, 0, PLAIT_OP_SYNC));
    ops.push_back(endpoint.am_send(1, {}, data, PLAIT_OP_RENDEZVOUS));
    ops.push_back(endpoint.stream_recv(sink));
    ops.push_back(endpoint.put(data, key));
    if (!path().is_rdma()) { /* where it needs nothing of the peer's process */
        ops.push_back(endpoint.get(sink, key));
    }
    ops.push_back(endpoint.atomic({PLAIT_ATOMIC_ADD, 8, 1}, key));
    ops.push_back(endpoint.flush());
    ops.push_back(pair.initiator().flush());
    ops.push_back(endpoint.send({}));
    const Op unmatched = pair.initiator().recv({}, 9);
    endpoint.on_failure = [&] {
        for (const Op &op : ops) {
            EXPECT_EQ(PLAIT_ERR_RESET, op.status()) << "operation " << &op - ops.data();
        }
    };
    settle();

    pair.child().kill();

    EXPECT_EQ(PLAIT_ERR_RESET, endpoint.wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_RESET, endpoint.info().status);
    EXPECT_EQ(0U, endpoint.info().live_lanes);
    EXPECT_EQ(endpoint.reason, endpoint.info().reason);
    EXPECT_NE("", endpoint.reason);
    EXPECT_EQ(PLAIT_ERR_RESET, wait(pair.initiator().recv(announced, sink)));
    EXPECT_EQ(PLAIT_ERR_RESET, endpoint.send({}).posted());
    EXPECT_EQ(PLAIT_ERR_RESET, endpoint.flush().posted());
    EXPECT_TRUE(unmatched.pending());
    EXPECT_EQ(PLAIT_OK, wait(endpoint.close()));
}

TEST_P(killed_peer, has_its_last_words_delivered_first)
{
    SplitPair pair(
        path(),
        [](Peer &, Endpoint &to_initiator, const Channel &parent) {
            parent.hear();
            for (uint64_t tag = 0; tag < 20; tag++) {
                finish(to_initiator.send({}, tag));
            }
            (void)raise(SIGKILL);
        },
        never_time_out);
    pair.initiator().pause();
    pair.child().tell();
    ASSERT_EQ(128 + SIGKILL, pair.child().wait());
    pair.initiator().resume();

    EXPECT_EQ(PLAIT_ERR_RESET, pair.to_target().wait_for_failure());

    for (uint64_t tag = 0; tag < 20; tag++) {
        EXPECT_EQ(PLAIT_OK, pair.initiator().recv({}, tag).posted());
    }
}

using killed_in_traffic = PairTest;
RUN_OVER(killed_in_traffic, each_remote_transport());

TEST_P(killed_in_traffic, a_sender_never_leaves_part_of_a_message_as_a_success)
{
    const Bytes data = pattern(4 * MiB);
    for (const unsigned steps : {0, 3, 30, 300}) {
        SplitPair pair(
            path(),
            [&](Peer &, Endpoint &to_initiator, const Channel &) {
                finish(to_initiator.send(data));
            },
            never_time_out);
        Bytes received(data.size());
        const Op receive = pair.initiator().recv(pair.initiator().claim(0), received);
        for (unsigned step = 0; step < steps; step++) {
            progress();
        }

        pair.child().kill();

        if (wait(receive) == PLAIT_OK) {
            EXPECT_BYTES(data, received);
        } else {
            EXPECT_EQ(PLAIT_ERR_RESET, receive.status());
        }
    }
}

TEST_P(killed_in_traffic, a_peer_leaves_other_endpoints_working_and_a_closed_one_silent)
{
    SplitPair pair(path(), do_nothing, never_time_out);
    Peer survivor(path().settings);
    const Endpoint &to_survivor = pair.initiator().connect(survivor);
    expect_delivery(to_survivor, survivor);
    const Op send = pair.to_target().send({}, 0, PLAIT_OP_SYNC);
    const Op close = pair.to_target().close();

    pair.child().kill();

    EXPECT_EQ(PLAIT_ERR_RESET, wait(send));
    wait(close);
    expect_delivery(to_survivor, survivor);
    EXPECT_EQ(PLAIT_OK, pair.to_target().failure);
    EXPECT_EQ(PLAIT_OK, to_survivor.failure);
}

class busy_peer : public PairTest
{
protected:
    static constexpr uint64_t timeout = 250 * millisecond;
    void SetUp() override { configure({"PLAIT_PEER_TIMEOUT=250ms"}); }
};
RUN_OVER(busy_peer, paths_named({"wireup", "tcp4_cm"}));

TEST_P(busy_peer, is_not_dead_before_its_first_progress_call)
{
    Listener *listener = path().by_cm() ? &target().listen(path().listen_at) : nullptr;
    target().pause();
    const Endpoint &endpoint = listener != nullptr ? initiator().connect(listener->sockaddr())
                                                   : initiator().connect(target());
    const Op send = endpoint.send({}, 0, PLAIT_OP_SYNC);

    progress_for(3 * timeout);
    ASSERT_EQ(PLAIT_OK, endpoint.failure) << endpoint.reason;

    target().resume();
    if (listener != nullptr) {
        target().accept(listener->next_request());
    }
    finish(target().recv({}));
    EXPECT_EQ(PLAIT_OK, wait(send));
}

TEST_P(busy_peer, is_not_dead_while_its_buffers_are_full_and_does_not_blame_others_afterwards)
{
    const Bytes data = pattern(16 * MiB);
    const auto &arrivals = target().collect(1);
    warm_up();
    target().pause();
    const Op send = to_target().am_send(1, {}, data, PLAIT_OP_EAGER);

    progress_for(3 * timeout);
    ASSERT_EQ(PLAIT_OK, to_target().failure) << to_target().reason;
    EXPECT_TRUE(send.pending());

    target().resume();
    finish(to_target().flush());
    ASSERT_EQ(1U, arrivals.size());
    EXPECT_BYTES(data, arrivals[0].data);
    EXPECT_EQ(PLAIT_OK, to_initiator().failure);
}

using forking = PairTest;
RUN_OVER(forking, paths_named({"wireup", "tcp4_cm"}));

TEST_P(forking, during_traffic_leaves_the_parent_unharmed_and_the_child_free_to_start_afresh)
{
    const Bytes data = pattern(4 * MiB);
    Bytes received(data.size());
    const Region shared = target().allocate(8);
    const Key key = to_target().unpack(shared);
    const Bytes address = target().address();
    warm_up();
    const Op send = to_target().send(data);
    const Op receive = target().recv(received);
    progress();

    Child child([&](const Channel &) {
        Peer fresh(path().settings);
        finish(fresh.connect(address).send({}, 5, PLAIT_OP_SYNC));
    });
    finish(target().recv({}, 5));
    EXPECT_EQ(0, child.wait());

    finish(receive);
    finish(send);
    EXPECT_BYTES(data, received);
    EXPECT_EQ(0U, wait(to_target().fetch_add(key, 1)));
    expect_delivery(to_initiator(), initiator());
    EXPECT_EQ(0U, to_target().counters().failovers);
}

TEST_P(forking, does_not_let_a_child_hide_its_parents_death)
{
    /* The grandchild lives until the test closes this pipe, or ends. */
    int lifeline[2];
    ASSERT_EQ(0, pipe(lifeline));
    SplitPair pair(
        path(),
        [&](Peer &, Endpoint &, const Channel &parent) {
            close(lifeline[1]);
            if (fork() == 0) {
                char byte = 0;
                parent.tell();
                _exit(static_cast<int>(read(lifeline[0], &byte, 1)));
            }
        },
        never_time_out);
    close(lifeline[0]);
    pair.child().hear();

    pair.child().kill();

    EXPECT_EQ(PLAIT_ERR_RESET, pair.to_target().wait_for_failure());
    close(lifeline[1]);
}
