/* Bytes, iovecs and codecs, in every combination and with every kind of operation. */
#include "shapes.h"

#include <algorithm>

class layouts : public PairTest
{
protected:
    using Transfer = std::function<void(Shaped &source, Shaped &sink, size_t length)>;

    /* Runs `transfer` for each pair of layouts and each size, and checks what arrives. */
    static void in_every_combination(const Transfer &transfer)
    {
        uint64_t seed = 0;
        for (const plait_layout_t from : every_layout) {
            for (const plait_layout_t to : every_layout) {
                for (const size_t length : protocol_sizes) {
                    SCOPED_TRACE(testing::Message()
                                 << length << " bytes from layout " << from << " to " << to);
                    Shaped source(from, pattern(length), seed++), sink(to, Bytes(length), seed++);
                    transfer(source, sink, length);
                    EXPECT_BYTES(pattern(length), sink.contents());
                }
            }
        }
    }

    /* A codec that unpacks must be able to rely on the sender's boundaries. */
    static void expect_cuts_kept(const Shaped &source, const Shaped &sink)
    {
        if (source.cuts.empty()) {
            EXPECT_LE(sink.cuts.size(), 1U);
        } else {
            EXPECT_TRUE(std::includes(source.cuts.begin(), source.cuts.end(), sink.cuts.begin(),
                                      sink.cuts.end()));
        }
    }
};
RUN_OVER(layouts, each_transport());

TEST_P(layouts, an_expected_message_arrives)
{
    in_every_combination([&](Shaped &source, Shaped &sink, size_t length) {
        const Op receive = target().recv(sink);
        finish(to_target().send(source));
        finish(receive);
        EXPECT_EQ(length, receive.length());
        expect_cuts_kept(source, sink);
    });
}

TEST_P(layouts, an_unexpected_message_arrives)
{
    for (const uint32_t flags : {0, +PLAIT_OP_RENDEZVOUS}) {
        in_every_combination([&](Shaped &source, Shaped &sink, size_t) {
            const Op send = to_target().send(source, 0, flags);
            finish(target().recv(target().claim(0), sink));
            finish(send);
            expect_cuts_kept(source, sink);
        });
    }
}

TEST_P(layouts, an_active_message_arrives)
{
    for (const uint32_t flags : {PLAIT_OP_EAGER, PLAIT_OP_RENDEZVOUS}) {
        in_every_combination([&](Shaped &source, Shaped &sink, size_t) {
            Ops receives;
            target().handle(1, [&](plait_message_t *message) {
                receives.push_back(target().recv(message, sink));
            });
            finish(to_target().am_send(1, {}, source, flags));
            until([&] { return !receives.empty(); });
            finish(receives);
            expect_cuts_kept(source, sink);
        });
    }
}

TEST_P(layouts, stream_bytes_arrive)
{
    in_every_combination([&](Shaped &source, Shaped &sink, size_t length) {
        const Op send = to_target().stream_send(source);
        if (length > 0) {
            finish(to_initiator().stream_recv(sink, PLAIT_OP_WAIT_ALL));
        }
        finish(send);
    });
}

TEST_P(layouts, a_longer_message_is_truncated)
{
    for (const plait_layout_t from : every_layout) {
        for (const plait_layout_t to : every_layout) {
            for (const size_t length : {small, medium, large}) {
                SCOPED_TRACE(testing::Message() << length << " from " << from << " to " << to);
                Shaped source(from, pattern(length)), sink(to, Bytes(length / 2));
                const Op send = to_target().send(source);

                EXPECT_EQ(PLAIT_ERR_TRUNCATED, wait(target().recv(sink)));
                EXPECT_EQ(PLAIT_OK, wait(send));
                EXPECT_BYTES(pattern(length / 2), sink.contents());
            }
        }
    }
}

TEST_P(layouts, puts_and_gets_take_iovecs)
{
    for (const size_t length : {small, medium, large}) {
        for (const Region &region : {target().map(length), target().allocate(length)}) {
            const Key key = to_target().unpack(region);
            Shaped source(PLAIT_LAYOUT_IOV, pattern(length), 1);
            Shaped sink(PLAIT_LAYOUT_IOV, Bytes(length), 2);

            finish(to_target().put(source, key));
            finish(to_target().get(sink, key));

            EXPECT_BYTES(pattern(length), region);
            EXPECT_BYTES(pattern(length), sink.contents());
        }
    }
}

TEST_P(layouts, puts_and_gets_refuse_a_codec)
{
    const Region region = target().map(small);
    const Key key = to_target().unpack(region);
    Shaped packed(PLAIT_LAYOUT_CODEC, pattern(small));

    EXPECT_EQ(PLAIT_ERR_INVALID, to_target().put(packed, key).posted());
    EXPECT_EQ(PLAIT_ERR_INVALID, to_target().get(packed, key).posted());
    EXPECT_TRUE(packed.cuts.empty());
}

TEST_P(layouts, a_pack_that_fails_ends_the_send_and_is_never_received_as_whole)
{
    for (const size_t length : {small, medium, large}) {
        for (const size_t fails_at : {size_t{0}, length - 1}) {
            Shaped source(PLAIT_LAYOUT_CODEC, pattern(length));
            source.fails_at = fails_at;
            Bytes received(length);
            const Op receive = target().recv(received);

            EXPECT_LT(wait(to_target().send(source)), PLAIT_OK);

            EXPECT_EQ(PLAIT_OK, wait(to_target().flush()));
            settle();
            EXPECT_NE(PLAIT_OK, receive.status());
        }
    }
}

TEST_P(layouts, an_unpack_that_fails_ends_the_receive_with_its_status)
{
    for (const plait_layout_t from : every_layout) {
        for (const size_t length : {small, medium, large}) {
            Shaped source(from, pattern(length)), sink(PLAIT_LAYOUT_CODEC, Bytes(length));
            sink.fails_at = length / 2;
            const Op send = to_target().send(source);

            EXPECT_EQ(PLAIT_ERR_INVALID, wait(target().recv(sink)));

            const plait_status_t sent = wait(send);
            EXPECT_TRUE(sent == PLAIT_OK || sent == PLAIT_ERR_WITHDRAWN) << sent;
            warm_up();
        }
    }
}
