/* Tagged messages: matching, order, probing, synchronous sends and truncation. */
#include "shapes.h"

using tags = PairTest;
RUN_OVER(tags, every_path());

TEST_P(tags, sizes_around_every_power_of_two_arrive_whether_expected_or_not)
{
    const Bytes data = pattern(MiB + 1);
    for (size_t power = 1; power <= MiB; power *= 2) {
        for (const size_t length : {power - 1, power, power + 1}) {
            const Buffer sent = Buffer(data).part(0, length);
            Bytes expected(length), unexpected(length);

            const Op early = target().recv(expected, 1);
            const Op first = to_target().send(sent, 1);
            const Op next = to_target().send(sent, 2);
            until([&] { return target().probe(2); });
            finish(target().recv(unexpected, 2));
            finish(early);
            finish(first);
            finish(next);

            ASSERT_BYTES(sent, expected);
            ASSERT_BYTES(sent, unexpected);
            ASSERT_EQ(length, early.length());
        }
    }
}

TEST_P(tags, the_chosen_transport_carries_the_data)
{
    const Bytes sent = pattern(large);
    Bytes received(large);
    warm_up();

    const Op send = to_target().send(sent);
    finish(target().recv(received));
    finish(send);

    if (!path().is_self()) {
        EXPECT_GE(target().traffic(path().transport).counters.bytes_received, large);
        EXPECT_GE(to_initiator().counters().bytes_received, large);
    }
    for (const char *other : {"shm", "tcp"}) {
        if (other != path().transport) {
            EXPECT_LT(target().traffic(other).counters.bytes_received, large) << other;
        }
    }
}

TEST_P(tags, messages_match_in_the_order_sent_across_eager_and_rendezvous)
{
    Random random(7);
    std::vector<Bytes> sent, received;
    Ops ops;
    for (unsigned index = 0; index < 40; index++) {
        sent.push_back(pattern(protocol_sizes[random.below(4)], index));
        ops.push_back(to_target().send(sent.back(), index));
    }

    for (unsigned index = 0; index < sent.size(); index++) {
        received.emplace_back(sent[index].size());
        const Op receive = target().recv(received.back(), 0, 0);
        finish(receive);
        ASSERT_EQ(index, receive.tag());
        ASSERT_BYTES(sent[index], received[index]);
    }
    finish(ops);
}

/* Long enough for a receiver on shm to try each way of taking it in. */
TEST_P(tags, a_stream_of_long_messages_fills_each_its_own_receive)
{
    const Bytes data = pattern(MiB);
    Random random(3);

    for (unsigned window = 0; window < 6; window++) {
        std::vector<Buffer> sent;
        std::vector<Bytes> received(24);
        Ops ops;

        for (Bytes &room : received) {
            room.resize(MiB / 16 + random.below(random.below(8) == 0 ? MiB / 2 : MiB / 16));
            sent.push_back(Buffer(data).part(random.below(MiB / 4), room.size()));
            ops.push_back(target().recv(room));
            ops.push_back(to_target().send(sent.back()));
        }
        finish(ops);
        for (size_t index = 0; index < sent.size(); index++) {
            ASSERT_BYTES(sent[index], received[index]);
        }
    }
}

/* A ring that widens takes longer records, and may do so in the middle of a message. */
TEST_P(tags, a_stream_of_eager_messages_of_any_length_arrives_whole_and_in_order)
{
    const Bytes data = pattern(128 * KiB);
    Random random(4);

    for (unsigned window = 0; window < 8; window++) {
        std::vector<Buffer> sent;
        std::vector<Bytes> received(60);
        Ops ops;

        for (Bytes &room : received) {
            room.resize(random.below(70 * KiB) >> random.below(3));
            sent.push_back(Buffer(data).part(random.below(32 * KiB), room.size()));
            ops.push_back(to_target().send(sent.back()));
        }
        if (window % 2 == 1) {
            until([&] { return target().probe(0); });
        }
        for (Bytes &room : received) {
            ops.push_back(target().recv(room));
        }
        finish(ops);
        for (size_t index = 0; index < sent.size(); index++) {
            ASSERT_BYTES(sent[index], received[index]);
        }
    }
}

TEST_P(tags, a_completed_send_arrives_with_no_further_call_from_the_sender)
{
    if (path().is_self()) {
        GTEST_SKIP() << "the sender is the receiver";
    }
    warm_up();
    for (const size_t length : protocol_sizes) {
        Bytes sent = pattern(length), received(length);
        const Op receive = target().recv(received);
        finish(to_target().send(sent));
        initiator().pause();
        fill(sent, 0);

        finish(receive);
        EXPECT_BYTES(pattern(length), received);
        initiator().resume();
    }
}

using matching = PairTest;
RUN_OVER(matching, each_transport());

TEST_P(matching, only_the_bits_of_the_mask_count)
{
    const Op receive = target().recv({}, 0xab00000000000001, 0xff0000000000000f);

    finish(to_target().send({}, 0xab00000000000002));
    finish(to_target().send({}, 0x2b00000000000001));
    finish(to_target().send({}, 0xab12345678900ff1));

    EXPECT_EQ(PLAIT_OK, wait(receive));
    EXPECT_EQ(0xab12345678900ff1, receive.tag());
    EXPECT_TRUE(target().probe(0xab00000000000002));
    EXPECT_TRUE(target().probe(0x2b00000000000001));
}

TEST_P(matching, the_oldest_receive_wins_whether_exact_or_wild)
{
    const uint64_t masks[] = {0, PLAIT_TAG_EXACT, PLAIT_TAG_EXACT, 0xff, PLAIT_TAG_EXACT, 0};
    uint8_t received[6] = {};
    Ops receives;
    for (unsigned index = 0; index < 6; index++) {
        receives.push_back(target().recv(buffer_of(received[index]), 5, masks[index]));
    }

    for (uint8_t index = 1; index <= 6; index++) {
        finish(to_target().send(buffer_of(index), 5));
    }

    finish(receives);
    EXPECT_BYTES(Bytes({1, 2, 3, 4, 5, 6}), buffer_of(received));
}

TEST_P(matching, a_later_message_can_be_received_before_a_waiting_rendezvous)
{
    const Bytes sent = pattern(large);
    Bytes received(large);
    const Op first = to_target().send(sent, 1, PLAIT_OP_RENDEZVOUS);
    const Op next = to_target().send({}, UINT64_MAX);

    finish(target().recv({}, UINT64_MAX));
    EXPECT_TRUE(first.pending());

    finish(target().recv(received, 1));
    EXPECT_EQ(PLAIT_OK, wait(first));
    EXPECT_BYTES(sent, received);
}

TEST_P(matching, a_receive_of_a_waiting_message_is_done_in_the_post)
{
    const Bytes sent = pattern(small);
    Bytes received(2 * small, 0xee);
    finish(to_target().send(sent, 9));
    until([&] { return target().probe(9); });
    EXPECT_EQ(small, target().info().unmatched_bytes);

    const Op receive = target().recv(received, 0, 0);
    settle();

    EXPECT_EQ(PLAIT_OK, receive.posted());
    EXPECT_EQ(PLAIT_EFFECT_DONE, receive.effect());
    EXPECT_EQ(0U, receive.callbacks());
    EXPECT_EQ(9U, receive.tag());
    EXPECT_BYTES(sent, Buffer(received).part(0, receive.length()));
    EXPECT_TRUE(all_are(Buffer(received).part(small, small), 0xee));
    EXPECT_EQ(0U, target().info().unmatched_bytes);
}

TEST_P(matching, a_probe_describes_the_oldest_match_and_leaves_it)
{
    const Bytes sent = pattern(large);
    uint64_t tag = 0;
    size_t length = 0;
    EXPECT_FALSE(target().probe(0, 0));
    const Op first = to_target().send(sent, 0x15);
    const Op next = to_target().send({}, 0x25);
    until([&] { return target().probe(0x25); });

    for (unsigned repeat = 0; repeat < 2; repeat++) {
        ASSERT_TRUE(plait_tag_probe(target().worker(), 5, 0xf, &tag, &length));
        EXPECT_EQ(0x15U, tag);
        EXPECT_EQ(large, length);
    }
    EXPECT_FALSE(target().probe(5));
}

TEST_P(matching, a_claimed_message_is_out_of_matching_until_it_is_received)
{
    for (const size_t length : protocol_sizes) {
        const Bytes sent = pattern(length);
        Bytes received(length);
        const Op send = to_target().send(sent, 3);

        plait_message_t *message = target().claim(0, 0);
        EXPECT_EQ(3U, message->tag);
        EXPECT_EQ(length, message->length);
        EXPECT_EQ(to_initiator().raw(), message->ep);
        EXPECT_FALSE(target().probe(3));
        EXPECT_EQ(nullptr, plait_tag_claim(target().worker(), 0, 0));

        const Op receive = target().recv(message, received);
        EXPECT_EQ(PLAIT_OK, wait(receive));
        EXPECT_EQ(PLAIT_OK, wait(send));
        EXPECT_EQ(3U, receive.tag());
        EXPECT_BYTES(sent, received);
    }
}

TEST_P(matching, releasing_a_claimed_message_completes_its_sender)
{
    for (const size_t length : protocol_sizes) {
        const Bytes sent = pattern(length);
        const Op send = to_target().send(sent, 0, PLAIT_OP_SYNC);

        plait_message_release(target().claim(0));

        EXPECT_EQ(PLAIT_OK, wait(send));
        EXPECT_EQ(0U, target().info().unmatched_bytes);
    }
}

TEST_P(matching, a_synchronous_or_rendezvous_send_completes_only_once_matched)
{
    for (const uint32_t flag : {PLAIT_OP_SYNC, PLAIT_OP_RENDEZVOUS}) {
        for (const size_t length : protocol_sizes) {
            const Bytes sent = pattern(length + 1);
            Bytes received(length + 1);
            const Op send = to_target().send(sent, 0, flag);
            until([&] { return target().probe(0); });
            settle();
            EXPECT_TRUE(send.pending());

            finish(target().recv(received));

            EXPECT_EQ(PLAIT_OK, wait(send));
            EXPECT_EQ(PLAIT_EFFECT_DONE, send.effect());
            EXPECT_BYTES(sent, received);
        }
    }
}

TEST_P(matching, a_longer_message_fills_the_buffer_keeps_its_tag_and_is_consumed)
{
    for (const bool expected : {true, false}) {
        for (const size_t length : {small, medium, large}) {
            for (const size_t room : {size_t{0}, length / 2, length - 1}) {
                SCOPED_TRACE(testing::Message() << length << " into " << room);
                const Bytes sent = pattern(length);
                Bytes received(length, 0xee);
                const Op send = to_target().send(sent, 77);
                until([&] { return expected || target().probe(77); });

                const Op receive = target().recv(Buffer(received).part(0, room), 0, 0);

                EXPECT_EQ(PLAIT_ERR_TRUNCATED, wait(receive));
                EXPECT_EQ(PLAIT_OK, wait(send));
                EXPECT_EQ(77U, receive.tag());
                EXPECT_BYTES(pattern(room), Buffer(received).part(0, receive.length()));
                EXPECT_TRUE(all_are(Buffer(received).part(room, length - room), 0xee));
                EXPECT_FALSE(target().probe(0, 0));
            }
        }
    }
}

TEST_P(matching, a_retracted_receive_matches_nothing_and_has_no_callback)
{
    for (const uint64_t mask : {PLAIT_TAG_EXACT, uint64_t{0}}) {
        const Op retracted = target().recv({}, 4, mask);
        const Op behind = target().recv({}, 4, mask);

        EXPECT_TRUE(retracted.retract());
        EXPECT_EQ(PLAIT_ERR_CANCELED, retracted.status());
        EXPECT_EQ(PLAIT_EFFECT_NONE, retracted.effect());

        finish(to_target().send({}, 4));
        EXPECT_EQ(PLAIT_OK, wait(behind));
        EXPECT_EQ(0U, retracted.callbacks());
    }
}

TEST_P(matching, only_an_unmatched_receive_can_be_retracted)
{
    const Bytes sent = pattern(large);
    Bytes received(large);
    const Op send = to_target().send(sent);
    until([&] { return target().probe(0); });
    const Op receive = target().recv(received);

    EXPECT_FALSE(send.retract());
    EXPECT_FALSE(receive.retract());
    EXPECT_EQ(PLAIT_OK, wait(receive));
    EXPECT_EQ(PLAIT_OK, wait(send));
    EXPECT_FALSE(receive.retract());
    EXPECT_BYTES(sent, received);
}

TEST_P(matching, a_send_with_no_operation_is_done_at_once_or_does_nothing)
{
    const Bytes too_long = pattern(large);
    uint64_t sent = 0;
    const auto try_send = [&](Buffer data) {
        return plait_tag_send(to_target().raw(), data.data, data.length, 0, nullptr, nullptr);
    };
    warm_up();
    EXPECT_EQ(PLAIT_ERR_BUSY, try_send(too_long));

    /* Nobody receives, so rings or credit run out and some of these are refused. */
    for (unsigned attempt = 0; attempt < 5000; attempt++) {
        const plait_status_t status = try_send(buffer_of(sent));
        ASSERT_TRUE(status == PLAIT_OK || status == PLAIT_ERR_BUSY) << status;
        sent += status == PLAIT_OK;
    }

    EXPECT_GT(sent, 0U);
    for (uint64_t expected = 0, received = 0; expected < sent; expected++) {
        finish(target().recv(buffer_of(received)));
        ASSERT_EQ(expected, received);
    }
    finish(to_target().flush());
    EXPECT_FALSE(target().probe(0, 0));
}

/* Short messages have a way of their own on a ring, which only the plainest of them may take. */
TEST_P(matching, short_messages_of_every_length_meet_every_sort_of_receive)
{
    warm_up();
    for (size_t length = 0; length <= 130; length++) {
        for (const Options &options :
             {Options(), Options().polled(), Options().timeout(3600 * second)}) {
            for (const size_t room : {length + 1, length, length / 2}) {
                SCOPED_TRACE(testing::Message() << length << " into " << room);
                const Bytes sent = pattern(length, unsigned(room));
                const size_t kept = std::min(length, room);
                Bytes received(length + 2, 0xee);
                const Op receive = target().recv(Buffer(received).part(0, room), 8, 0xf, options);

                finish(to_target().send(sent, length << 4 | 8));

                ASSERT_EQ(kept < length ? PLAIT_ERR_TRUNCATED : PLAIT_OK, wait(receive));
                ASSERT_EQ(length << 4 | 8, receive.tag());
                ASSERT_BYTES(Buffer(sent).part(0, kept),
                             Buffer(received).part(0, receive.length()));
                ASSERT_TRUE(all_are(Buffer(received).part(kept, length + 2 - kept), 0xee));
                ASSERT_FALSE(receive.retract());
            }
        }
    }
}

TEST_P(matching, a_receive_that_was_passed_over_matches_once)
{
    Ops receives;
    warm_up();
    for (uint64_t tag = 0; tag < 100; tag++) {
        receives.push_back(target().recv({}, tag));
    }

    for (uint64_t turn = 0; turn < 100; turn++) {
        const uint64_t tag = (turn + 99) % 100;

        finish(to_target().send({}, tag));
        finish(receives[tag]);
        finish(to_target().send({}, tag));
        until([&] { return target().probe(tag); });
    }
}

TEST_P(matching, one_receive_serves_any_peer)
{
    Peer third(path().settings);
    const Op first = to_target().send({}, 1);
    const Op other = third.connect(target()).send({}, 2);

    const Op one = target().recv({}, 0, 0);
    const Op another = target().recv({}, 0, 0);
    finish(one);
    finish(another);

    EXPECT_EQ(3U, one.tag() | another.tag());
}
