/* How lanes use their queues. The stand-in ends the program at an overrun or a refused post. */
#include "lab.h"

#include <poll.h>

class queues : public Lab
{
protected:
    static constexpr size_t least_send_queue = 7;

    /* Sends and READs pile up both ways behind a cut cable, and then everything is flushed. */
    void fill_and_flush()
    {
        constexpr size_t count = 60, length = 40 * KiB;
        const Bytes data = pattern(length);
        Peer *const peers[] = {&initiator(), &target()};
        const Endpoint *const endpoints[] = {&to_target(), &to_initiator()};
        const Region sources[] = {initiator().map(data), target().map(data)};
        const Key keys[] = {to_target().unpack(sources[1]), to_initiator().unpack(sources[0])};
        std::vector<Bytes> got(2 * count, Bytes(length));
        std::vector<uint64_t> numbers(2 * count);
        Ops ops;

        near().cut = true;
        for (size_t i = 0; i < 2 * count; i++) {
            numbers[i] = i;
            ops.push_back(endpoints[i % 2]->get(got[i], keys[i % 2]));
            ops.push_back(endpoints[i % 2]->send(buffer_of(numbers[i]), 1));
            progress();
        }
        settle();
        for (strict_device_t *device : {&near(), &far()}) {
            EXPECT_GE(device->counts.fullest_send_queue, 4U);
            EXPECT_LE(device->counts.fullest_send_queue, least_send_queue);
            strict_fail_queue_pairs(device);
            EXPECT_GT(device->counts.flushed, 4U);
        }
        near().cut = false;

        finish(ops);
        for (size_t i = 0; i < 2 * count; i++) {
            uint64_t number = 0;

            finish(peers[1 - i % 2]->recv(buffer_of(number), 1));
            ASSERT_EQ(i, number);
            ASSERT_BYTES(data, got[i]);
        }
        EXPECT_FALSE(initiator().probe(1) || target().probe(1));
    }

    /* One at a time, so that none is coalesced with another. */
    void send_singly(unsigned count, size_t length)
    {
        Bytes message(length);

        near().counts = {};
        for (unsigned i = 0; i < count; i++) {
            const Op send = to_target().send(message);

            finish(target().recv(message));
            finish(send);
        }
    }
};

TEST_F(queues, the_smallest_take_a_flood_both_ways_and_an_error_flush)
{
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4", "PLAIT_RC_ACK_TIMEOUT=4s"});
    fill_and_flush();
}

TEST_F(queues, are_clamped_to_the_limits_of_the_device_with_or_without_shared_receives)
{
    for (strict_device_t *device : {&near(), &far()}) {
        device->limits.max_qp_wr = least_send_queue;
        device->limits.max_cqe = 20;
    }
    far().limits.max_srq = 0;
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=1024", "PLAIT_RC_ACK_TIMEOUT=4s"});
    fill_and_flush();
}

TEST_F(queues, credits_hold_back_a_flood_while_the_receiver_is_busy)
{
    far().limits.max_qp_wr = least_send_queue;
    connect();
    const Bytes data = pattern(3000);
    Bytes received(data.size());
    Ops sends;

    target().pause();
    for (unsigned i = 0; i < 300; i++) {
        sends.push_back(to_target().send(data));
        progress();
    }
    target().resume();
    for (unsigned i = 0; i < 300; i++) {
        finish(target().recv(received));
        ASSERT_BYTES(data, received);
    }
    finish(sends);
    EXPECT_EQ(0U, to_target().counters().failovers);
    EXPECT_EQ(0U, far().counts.not_ready);
}

/* A send with no operation is done when the call returns, so the lane must have taken it whole. */
TEST_F(queues, a_send_that_is_done_needs_no_more_of_its_sender_when_credits_run_out)
{
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4"});
    for (const size_t length : {size_t{8}, size_t{1000}, size_t{4090}}) {
        SCOPED_TRACE(length);
        const Bytes data = pattern(length);
        const auto send = [&] {
            progress();
            return plait_tag_send(to_target().raw(), data.data(), length, 1, nullptr, nullptr);
        };
        Bytes received(length);
        unsigned done = 1;

        until([&] { return send() == PLAIT_OK; });
        target().pause();
        for (unsigned i = 0; i < 10; i++) {
            done += send() == PLAIT_OK ? 1U : 0U;
        }
        initiator().pause();
        target().resume();
        EXPECT_GT(done, 1U);
        for (; done > 0; done--) {
            finish(target().recv(received, 1));
            ASSERT_BYTES(data, received);
        }
        initiator().resume();
        finish(to_target().flush());
        settle();
    }
}

TEST_F(queues, many_lanes_share_completion_queues_through_an_error_flush)
{
    near().limits.max_cqe = 100;
    connect({"PLAIT_TLS=rc_verbs", "PLAIT_RC_DEPTH=4"});
    std::vector<std::pair<const Endpoint *, const Endpoint *>> pairs;

    for (unsigned i = 0; i < 12; i++) {
        pairs.emplace_back(&initiator().connect(target()), &target().connect(initiator()));
    }
    for (unsigned round = 0; round < 2; round++) {
        for (const auto &[there, back] : pairs) {
            expect_paired(*there, *back);
        }
        strict_fail_queue_pairs(&near());
    }
}

TEST_F(queues, a_small_message_is_one_inline_request_and_few_are_signalled)
{
    connect();
    send_singly(400, 8);

    EXPECT_GE(near().counts.inlined, 400U);
    EXPECT_LE(near().counts.requests, 440U);
    EXPECT_LE(near().counts.signalled, near().counts.requests / 4);
}

TEST_F(queues, a_device_with_no_inline_room_works_too)
{
    near().max_inline = 0;
    connect();
    send_singly(100, 8);
    EXPECT_EQ(0U, near().counts.inlined);
}

TEST_F(queues, bulk_data_is_spread_over_as_many_queue_pairs_as_both_ends_have)
{
    const Bytes data = pattern(4 * MiB);

    for (const auto &[setting, room, expected] :
         {std::tuple("PLAIT_RC_DEPTH=32", 4096, 2U), std::tuple("PLAIT_RC_BULK_QPS=4", 4096, 4U),
          std::tuple("PLAIT_RC_BULK_QPS=1", 4096, 1U), std::tuple("PLAIT_RC_BULK_QPS=4", 20, 1U)}) {
        SCOPED_TRACE(setting);
        Bytes got(data.size());

        far().limits.max_cqe = room;
        near().counts = {};
        connect({setting});
        const Region region = target().map(data);

        finish(to_target().get(got, to_target().unpack(region)));
        EXPECT_BYTES(data, got);
        EXPECT_EQ(expected, near().counts.bulk_queue_pairs);
    }
}

TEST_F(queues, a_burst_shares_doorbells)
{
    connect();
    const Region source = target().map(MiB);
    const Key key = to_target().unpack(source);
    Bytes got(MiB);
    Ops gets;

    near().counts = {};
    for (size_t offset = 0; offset < 16 * KiB; offset += KiB) {
        gets.push_back(to_target().get(Buffer(got).part(offset, KiB), key.at(offset)));
    }
    finish(gets);
    EXPECT_GE(near().counts.requests, 16U);
    EXPECT_LE(near().counts.doorbells, 4U);
}

TEST_F(queues, a_completion_makes_the_descriptor_of_a_sleeper_readable)
{
    connect();
    pollfd sleeper = {target().info().fd, POLLIN, 0};

    for (unsigned round = 0; round < 20; round++) {
        target().resume();
        fall_asleep(target());
        target().pause();
        finish(to_target().send({}, 1));
        ASSERT_EQ(1, poll(&sleeper, 1, 0));
        target().resume();
        finish(target().recv({}, 1));
    }
}
