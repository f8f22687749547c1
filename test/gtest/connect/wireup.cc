/* Endpoints made from worker addresses: laziness, pairing, and peers that hold no endpoint. */
#include "traffic.h"

class wireup : public PairTest
{
protected:
    static plait_status_t try_to_connect(const Peer &from, const Bytes &address)
    {
        const plait_ep_params_t params = {sizeof(params), address.data(), address.size()};
        plait_ep_t *ep = nullptr;
        return plait_ep_create(from.worker(), &params, &ep);
    }

    static plait_ep_info_t describe(plait_ep_t *ep)
    {
        auto info = sized<plait_ep_info_t>();
        must(plait_ep_query(ep, &info));
        return info;
    }
};
RUN_OVER(wireup, paths_named({"wireup"}));

TEST_P(wireup, an_endpoint_is_local_until_it_is_used)
{
    const Endpoint &endpoint = initiator().connect(target());
    progress_for(10 * millisecond);

    const plait_ep_info_t unused = endpoint.info();
    EXPECT_EQ(PLAIT_PENDING, unused.status);
    EXPECT_EQ(0U, unused.live_lanes);
    EXPECT_EQ(target().info().id, unused.peer_id);
    EXPECT_EQ(&endpoint, unused.user);
    EXPECT_EQ(nullptr, unused.cm);
    EXPECT_STREQ("", unused.reason);
    EXPECT_TRUE(unused.held);
    EXPECT_EQ(0U, initiator().traffic(path().transport).counters.bytes_sent);

    expect_delivery(endpoint, target());
    EXPECT_EQ(PLAIT_OK, endpoint.info().status);
    EXPECT_NE(0U, endpoint.info().live_lanes);
    EXPECT_GE(endpoint.count(PLAIT_EVENT_LANE_UP), 1U);
    plait_counters_t counters;
    EXPECT_EQ(PLAIT_ERR_NOT_FOUND,
              plait_ep_counters(endpoint.raw(), unused.config->lane_count, &counters));
}

TEST_P(wireup, dials_that_cross_end_in_one_pair_of_endpoints)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        Random random(seed);
        Peer one(initiator().context()), other(target().context());
        const auto stagger = [&] {
            for (size_t steps = random.below(5); steps > 0; steps--) {
                plait_worker_progress((random.one_in(2) ? one : other).worker());
            }
        };
        const Endpoint &there = one.connect(other);
        const Op first = there.send({}, 1);
        stagger();
        const Endpoint &back = other.connect(one);
        const Op answer = back.send({}, 2);
        stagger();

        expect_paired(there, back);
        finish(other.recv({}, 1));
        finish(one.recv({}, 2));
        EXPECT_FALSE(one.probe(0, 0) || other.probe(0, 0));
    }
}

TEST_P(wireup, the_nth_endpoint_of_one_worker_is_paired_with_the_nth_of_the_other)
{
    const Endpoint *there[3], *back[3];
    for (auto &endpoint : there) {
        endpoint = &initiator().connect(target());
    }
    expect_delivery(*there[2], target());
    for (auto &endpoint : back) {
        endpoint = &target().connect(initiator());
    }

    for (const unsigned index : {1, 2, 0}) {
        expect_paired(*there[index], *back[index]);
    }
}

TEST_P(wireup, a_worker_with_no_endpoint_receives_and_replies)
{
    const Endpoint &endpoint = initiator().connect(target());
    const Op send = endpoint.send({}, 1);
    plait_message_t *message = target().claim(1);
    EXPECT_FALSE(describe(message->ep).held);
    EXPECT_EQ(initiator().info().id, describe(message->ep).peer_id);

    plait_op_t reply;
    plait_tag_send(message->ep, nullptr, 0, 2, nullptr, &reply);
    plait_message_release(message);

    EXPECT_EQ(PLAIT_OK, wait(initiator().recv({}, 2)));
    EXPECT_EQ(PLAIT_OK, plait_op_wait(target().worker(), &reply));
}

TEST_P(wireup, an_adopted_endpoint_is_held_like_any_other)
{
    const Endpoint &endpoint = initiator().connect(target());
    const Endpoint *adopted = nullptr;
    target().handle(1, [&](plait_message_t *message) {
        adopted = &target().adopt(message->ep);
        EXPECT_EQ(message->ep, adopted->raw());
    });
    finish(endpoint.am_send(1, {}));
    until([&] { return adopted != nullptr; });

    EXPECT_TRUE(adopted->info().held);
    EXPECT_EQ(adopted, adopted->info().user);
    expect_paired(endpoint, *adopted);

    finish(endpoint.close(PLAIT_OP_FORCE));
    EXPECT_LT(adopted->wait_for_failure(), PLAIT_OK);
}

TEST_P(wireup, an_endpoint_that_is_taken_up_late_hears_what_it_missed)
{
    for (const uint32_t flags : {0, +PLAIT_OP_FORCE}) {
        const Endpoint &endpoint = initiator().connect(target());
        finish(endpoint.send({}, 1));
        plait_message_t *message = target().claim(1);
        finish(endpoint.close(flags));
        until([&] { return flags == 0 || describe(message->ep).status != PLAIT_OK; });
        settle();

        const Endpoint &adopted = target().adopt(message->ep);
        plait_message_release(message);

        if (flags == 0) {
            until([&] { return adopted.count(PLAIT_EVENT_PEER_CLOSED) == 1; });
        } else {
            EXPECT_EQ(PLAIT_ERR_CLOSED, adopted.wait_for_failure());
        }
    }
}

TEST_P(wireup, only_a_held_endpoint_can_be_closed_and_only_another_adopted)
{
    finish(initiator().connect(target()).send({}));
    auto params = sized<plait_ep_params_t>();
    params.adopt = target().claim(0)->ep;
    plait_ep_t *ep = nullptr;

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_close(params.adopt, nullptr, nullptr));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(initiator().worker(), &params, &ep));
    EXPECT_EQ(PLAIT_OK, plait_ep_create(target().worker(), &params, &ep));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(target().worker(), &params, &ep));
}

TEST_P(wireup, sends_with_no_operation_are_enough_to_connect)
{
    const Endpoint &endpoint = initiator().connect(target());
    const auto &arrivals = target().collect(1);

    until([&] {
        return plait_am_send(endpoint.raw(), 1, "h", 1, "d", 1, nullptr, nullptr) == PLAIT_OK;
    });
    finish(endpoint.flush());

    EXPECT_EQ(1U, arrivals.size());
}

TEST_P(wireup, every_worker_of_several_reaches_every_other_and_itself)
{
    constexpr unsigned count = 5;
    std::vector<std::unique_ptr<Peer>> peers;
    for (unsigned index = 0; index < count; index++) {
        peers.push_back(std::make_unique<Peer>(target().context()));
    }

    Ops ops;
    for (unsigned from = 0; from < count; from++) {
        for (const auto &to : peers) {
            ops.push_back(peers[from]->connect(*to).send({}, from, PLAIT_OP_SYNC));
            ops.push_back(to->recv({}, from));
        }
    }

    EXPECT_EQ(PLAIT_OK, wait(ops));
}

TEST_P(wireup, an_address_that_is_cut_short_or_is_a_key_is_invalid)
{
    const Bytes address = target().address();
    for (size_t length = 0; length < address.size(); length++) {
        ASSERT_EQ(PLAIT_ERR_INVALID, try_to_connect(initiator(), bytes_of(address.data(), length)))
            << length;
    }
    EXPECT_EQ(PLAIT_ERR_INVALID, try_to_connect(initiator(), target().map(8).key()));
}

TEST_P(wireup, with_no_transport_in_common_the_error_names_each)
{
    const Peer other({path().transport == "shm" ? "PLAIT_TLS=tcp" : "PLAIT_TLS=shm"});

    EXPECT_EQ(PLAIT_ERR_UNREACHABLE, try_to_connect(initiator(), other.address()));

    const std::string error = plait_last_error();
    for (const char *word : {"shm", "tcp", "PLAIT_TLS"}) {
        EXPECT_MENTIONS(word, error);
    }
}

TEST_P(wireup, a_worker_that_was_gone_before_the_first_dial_fails_the_endpoint)
{
    const Endpoint &endpoint = initiator().connect(target());
    target().destroy_worker();

    const Op send = endpoint.send({});

    EXPECT_EQ(PLAIT_ERR_REFUSED, endpoint.wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_REFUSED, send.status());
    EXPECT_EQ(PLAIT_EFFECT_NONE, send.effect());
}

TEST(endpoints, one_to_self_needs_no_transport_in_particular)
{
    for (const char *selection : {"PLAIT_TLS=shm", "PLAIT_TLS=tcp"}) {
        Peer peer({selection});
        const Endpoint &first = peer.connect(peer), &other = peer.connect(peer);

        expect_delivery(first, peer);
        expect_paired(other, other);
        EXPECT_EQ(peer.info().id, first.info().peer_id);
    }
}

TEST(endpoints, one_needs_a_peer)
{
    const Peer peer;
    const auto nobody = sized<plait_ep_params_t>();
    plait_ep_t *ep = nullptr;

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(peer.worker(), &nobody, &ep));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(peer.worker(), nullptr, &ep));
}

TEST(endpoints, peers_on_one_host_use_shm_by_default)
{
    Peer one, other;

    expect_delivery(one.connect(other), other);

    EXPECT_GE(other.traffic("shm").counters.bytes_received, bulk);
    EXPECT_EQ(0U, other.traffic("tcp").counters.bytes_received);
}
