/* Cancel, deadline and unmap at every stage: one completion, an honest effect, no late bytes. */
#include "shapes.h"

#include <thread>

namespace
{

constexpr uint8_t original = 0x11;
constexpr uint8_t reused = 0xee; /* what a buffer holds once the application has it back */
constexpr size_t stage_sizes[] = {small, medium, 3 * MiB};

/* Two blocks, in reverse order, so that they cannot be merged. */
std::vector<plait_block_t> halves(Buffer local, const Key &key)
{
    const size_t half = local.length / 2, rest = local.length - half;
    return {{local.bytes() + half, key.at(half).address, rest},
            {local.bytes(), key.at(0).address, half}};
}

void expect_effect_matches(const Op &op, Buffer destination)
{
    if (op.effect() == PLAIT_EFFECT_NONE) {
        EXPECT_TRUE(all_are(destination, 0));
    } else if (op.effect() == PLAIT_EFFECT_DONE) {
        EXPECT_TRUE(all_are(destination, original));
    }
}

} // namespace

class early_end : public PairTest
{
protected:
    /* Runs `scenario` for each size, by cancel and by deadline, after more and more steps, until
     * its operation is too quick to be caught. */
    void at_every_stage(const std::function<void(size_t length)> &scenario)
    {
        warm_up();
        for (const size_t length : stage_sizes) {
            for (const bool by_deadline : {false, true}) {
                by_deadline_ = by_deadline;
                caught_ = true;
                for (steps_ = 0; caught_ && !HasFailure(); steps_ += 1 + steps_ / 4) {
                    SCOPED_TRACE(testing::Message() << length << " bytes, " << steps_ << " steps, "
                                                    << (by_deadline ? "deadline" : "cancel"));
                    scenario(length);
                }
            }
        }
        EXPECT_EQ(PLAIT_OK, to_target().failure);
    }

    Options limited(uint32_t flags = 0) const
    {
        return Options(flags).timeout(by_deadline_ ? millisecond : 0);
    }

    void take_steps(const Op &op)
    {
        for (unsigned step = 0; step < steps_ && op.pending(); step++) {
            plait_worker_progress((step % 2 == 0 ? target() : initiator()).worker());
        }
        /* A deadline that passes during the steps leaves no later stage to try. */
        caught_ = op.pending();
    }

    /* Ends `op` without the help of `other`, and reuses its buffer at the first moment allowed. */
    void end(const Op &op, const Peer &other, Buffer buffer)
    {
        take_steps(op);
        if (!path().is_self()) {
            other.pause();
        }
        if (by_deadline_) {
            wait(op);
        } else {
            op.cancel();
        }
        as_ended_ = bytes_of(buffer.data, buffer.length);
        fill(buffer, reused);

        const plait_status_t status = wait(op);
        other.resume();
        if (status != PLAIT_OK) {
            EXPECT_EQ(by_deadline_ ? PLAIT_ERR_DEADLINE : PLAIT_ERR_CANCELED, status);
        } else {
            EXPECT_EQ(PLAIT_EFFECT_DONE, op.effect());
        }
    }

    /* Lets everything that is in flight arrive. */
    void drain()
    {
        warm_up();
        finish(to_target().flush());
        finish(to_initiator().flush());
    }

    /* What a receive may see of a send that was ended early. */
    static void expect_whole_or_withdrawn(const Op &send, const Op &receive, const Shaped &sink)
    {
        if (receive.retract()) {
            EXPECT_NE(PLAIT_EFFECT_DONE, send.effect());
        } else if (wait(receive) == PLAIT_OK) {
            EXPECT_NE(PLAIT_EFFECT_NONE, send.effect());
            EXPECT_TRUE(all_are(sink.contents(), original));
        } else {
            EXPECT_EQ(PLAIT_ERR_WITHDRAWN, receive.status());
            EXPECT_EQ(PLAIT_EFFECT_MAYBE, send.effect());
        }
    }

    Bytes as_ended_;

private:
    bool by_deadline_ = false;
    bool caught_ = false;
    unsigned steps_ = 0;
};
RUN_OVER(early_end, each_transport());

TEST_P(early_end, of_a_send_delivers_the_original_or_nothing)
{
    for (const uint32_t flags : {0, +PLAIT_OP_SYNC}) {
        at_every_stage([&](size_t length) {
            Bytes sent(length, original);
            Shaped received(PLAIT_LAYOUT_BYTES, Bytes(length));
            const Op receive = target().recv(received);
            const Op send = to_target().send(sent, 0, limited(flags));

            end(send, target(), sent);

            drain();
            expect_whole_or_withdrawn(send, receive, received);
        });
    }
}

TEST_P(early_end, of_an_eager_active_message_delivers_the_original_or_nothing)
{
    at_every_stage([&](size_t length) {
        Bytes sent(length, original);
        unsigned arrivals = 0;
        target().handle(1, [&](plait_message_t *message) {
            EXPECT_EQ(length, message->length);
            EXPECT_TRUE(all_are({message->data, message->length}, original));
            arrivals++;
        });
        const Op send = to_target().am_send(1, {}, sent, limited(PLAIT_OP_EAGER));

        end(send, target(), sent);

        drain();
        EXPECT_LE(arrivals, send.effect() == PLAIT_EFFECT_NONE ? 0U : 1U);
        EXPECT_GE(arrivals, send.effect() == PLAIT_EFFECT_DONE ? 1U : 0U);
    });
}

TEST_P(early_end, of_a_receive_leaves_its_buffer_alone_and_says_if_it_took_the_message)
{
    at_every_stage([&](size_t length) {
        Bytes sent(length, original), received(length), again(length);
        const Op receive = target().recv(received, 0, PLAIT_TAG_EXACT, limited());
        const Op send = to_target().send(sent);

        end(receive, initiator(), received);

        drain();
        expect_effect_matches(receive, as_ended_);
        ASSERT_EQ(receive.effect() == PLAIT_EFFECT_NONE, target().probe(0));
        if (receive.effect() == PLAIT_EFFECT_NONE) {
            finish(target().recv(again));
            EXPECT_BYTES(sent, again);
        }
        const plait_status_t status = wait(send);
        EXPECT_TRUE(status == PLAIT_OK || status == PLAIT_ERR_WITHDRAWN) << status;
        EXPECT_TRUE(all_are(received, reused));
    });
}

TEST_P(early_end, of_either_half_of_a_packed_transfer_stops_its_codec)
{
    for (const bool of_send : {true, false}) {
        at_every_stage([&](size_t length) {
            Shaped source(PLAIT_LAYOUT_CODEC, Bytes(length / 4, original));
            Shaped sink(PLAIT_LAYOUT_CODEC, Bytes(length / 4));
            const Op receive = target().recv(sink, 0, 0, of_send ? Options() : limited());
            const Op send = to_target().send(source, 0, of_send ? limited() : Options());
            const Shaped &stopped = of_send ? source : sink;

            end(of_send ? send : receive, of_send ? target() : initiator(), {});
            const size_t calls = stopped.cuts.size();

            drain();
            if (of_send) {
                expect_whole_or_withdrawn(send, receive, sink);
            } else if (receive.effect() == PLAIT_EFFECT_NONE) {
                plait_message_release(target().claim(0));
            }
            wait(send);
            EXPECT_EQ(calls, stopped.cuts.size());
        });
    }
}

TEST_P(early_end, of_a_put_never_lands_the_buffers_later_contents)
{
    for (const bool as_list : {false, true}) {
        at_every_stage([&](size_t length) {
            Bytes sent(length, original);
            const Region region = target().map(length);
            const Key key = to_target().unpack(region);
            const Op put = as_list ? to_target().put_list(halves(sent, key), key, limited())
                                   : to_target().put(sent, key, limited());

            end(put, target(), sent);

            drain();
            expect_effect_matches(put, region);
            EXPECT_FALSE(contains(region, reused));

            /* The flush has drawn a line under it. */
            fill(region, 0);
            drain();
            EXPECT_TRUE(all_are(region, 0));
        });
    }
}

TEST_P(early_end, of_a_get_leaves_its_buffer_alone)
{
    for (const bool as_list : {false, true}) {
        at_every_stage([&](size_t length) {
            Bytes memory(length, original), fetched(length);
            const Region region = target().map(memory);
            const Key key = to_target().unpack(region);
            const Op get = as_list ? to_target().get_list(halves(fetched, key), key, limited())
                                   : to_target().get(fetched, key, limited());

            end(get, target(), fetched);

            drain();
            expect_effect_matches(get, as_ended_);
            EXPECT_TRUE(all_are(fetched, reused));
        });
    }
}

TEST_P(early_end, of_an_atomic_applies_it_at_most_once_and_leaves_its_result_alone)
{
    at_every_stage([&](size_t) {
        const Region region = target().map(8);
        const Key key = to_target().unpack(region);
        const Fetch add = to_target().fetch_add(key, 1, limited());

        end(add.op, target(), buffer_of(*add.word));

        drain();
        EXPECT_LE(region.word(), add.op.effect() == PLAIT_EFFECT_NONE ? 0U : 1U);
        EXPECT_GE(region.word(), add.op.effect() == PLAIT_EFFECT_DONE ? 1U : 0U);
        EXPECT_TRUE(all_are(buffer_of(*add.word), reused));
    });
}

TEST_P(early_end, of_a_flush_leaves_what_it_waited_for_to_finish)
{
    for (const bool of_worker : {false, true}) {
        at_every_stage([&](size_t length) {
            const Bytes sent(length, original);
            const Region region = target().map(length);
            const Key key = to_target().unpack(region);
            const Op put = to_target().put(sent, key);
            const Op flush =
                of_worker ? initiator().flush(limited()) : to_target().flush(limited());

            end(flush, target(), {});

            EXPECT_EQ(PLAIT_OK, wait(put));
            EXPECT_BYTES(sent, region);
        });
    }
}

TEST_P(early_end, of_a_region_stops_a_put_from_writing_to_it)
{
    at_every_stage([&](size_t length) {
        const Bytes sent(length, original);
        Region region = target().map(length);
        const Key key = to_target().unpack(region);
        const Op put = to_target().put(sent, key);
        take_steps(put);

        region.unmap();
        const bool whole = all_are(region, original);
        fill(region, reused);

        EXPECT_EQ(whole ? PLAIT_OK : PLAIT_ERR_ACCESS, wait(put));
        drain();
        EXPECT_TRUE(all_are(region, reused));
    });
}

TEST_P(early_end, of_a_region_stops_a_get_from_reading_it)
{
    at_every_stage([&](size_t length) {
        Bytes fetched(length);
        Region region = target().map(length);
        fill(region, original);
        const Key key = to_target().unpack(region);
        const Op get = to_target().get(fetched, key);
        take_steps(get);

        region.unmap();
        fill(region, reused);

        wait(get);
        EXPECT_EQ(all_are(fetched, original) ? PLAIT_OK : PLAIT_ERR_ACCESS, get.status());
        drain();
        EXPECT_FALSE(contains(fetched, reused));
    });
}

using cancelling = PairTest;
RUN_OVER(cancelling, each_transport());

TEST_P(cancelling, is_complete_at_once_without_a_callback_and_in_progress_with_one)
{
    const Op polled = target().recv({}, 0, 0, Options().polled());
    const Op called = target().recv({}, 0, 0);

    polled.cancel();
    called.cancel();
    called.cancel();

    EXPECT_EQ(PLAIT_ERR_CANCELED, polled.status());
    EXPECT_EQ(0U, called.callbacks());
    plait_worker_progress(target().worker());
    EXPECT_EQ(PLAIT_ERR_CANCELED, called.status());
    EXPECT_EQ(PLAIT_EFFECT_NONE, called.effect());
}

TEST_P(cancelling, or_a_deadline_does_nothing_to_an_operation_that_has_ended)
{
    const Op receive = target().recv({}, 0, 0, Options().timeout(UINT64_MAX));
    const Op send = to_target().send({});
    finish(receive);
    finish(send);

    receive.cancel();
    send.cancel();
    settle();

    EXPECT_EQ(PLAIT_OK, receive.status());
    EXPECT_EQ(PLAIT_OK, send.status());
}

TEST_P(cancelling, a_waiting_rendezvous_takes_it_out_of_matching_or_fails_its_claim)
{
    const Bytes sent = pattern(large);
    Bytes received(large);
    const Op waiting = to_target().send(sent, 1);
    const Op claimed = to_target().send(sent, 2);
    plait_message_t *message = target().claim(2);

    waiting.cancel();
    claimed.cancel();
    finish(to_target().flush());

    EXPECT_FALSE(target().probe(1));
    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, wait(target().recv(message, received)));
}

TEST_P(cancelling, by_deadline_never_comes_early_and_keeps_the_order_of_the_deadlines)
{
    const uint64_t start = now();
    std::vector<uint8_t> order;
    Ops receives;
    const Op patient = target().recv({}, 0, 0, Options().timeout(3600 * second));
    for (const uint8_t after : {1, 10, 30}) {
        receives.push_back(
            target().recv({}, 0, 0, Options().timeout(after * millisecond).then([&, after] {
                EXPECT_GE(now() - start, after * millisecond);
                order.push_back(after);
            })));
    }

    EXPECT_EQ(PLAIT_ERR_DEADLINE, wait(receives));
    EXPECT_BYTES(Bytes({1, 10, 30}), order);
    EXPECT_TRUE(patient.pending());
}

using stopped_peer = PairTest;
RUN_OVER(stopped_peer, each_remote_transport());

TEST_P(stopped_peer, holds_up_no_cancel_or_deadline_and_writes_nothing_when_it_wakes)
{
    constexpr size_t length = 8 * MiB;
    for (const bool by_deadline : {false, true}) {
        SplitPair pair(path(), [](Peer &target, Endpoint &to_initiator, const Channel &parent) {
            const Region source = target.map(length), sink = target.map(length);
            fill(source, original);
            const Op send = to_initiator.send(source, 1);
            parent.tell(source.key());
            parent.tell(sink.key());
            parent.hear();
            parent.tell(buffer_of(contains(sink, reused)));
        });
        const Endpoint &to_target = pair.to_target();
        const Key source = to_target.unpack(pair.child().hear());
        const Key sink = to_target.unpack(pair.child().hear());
        plait_message_t *announced = pair.initiator().claim(1);
        Bytes outgoing(length, original), incoming(2 * length + 16);
        const Buffer in = incoming;
        const Options options = Options().timeout(by_deadline ? 20 * millisecond : 0);
        pair.child().stop();

        Ops ops;
        ops.push_back(to_target.get(in.part(0, length), source, options));
        ops.push_back(pair.initiator().recv(announced, in.part(length, length), options));
        ops.push_back(to_target.stream_recv(in.part(2 * length, 8), options));
        ops.push_back(to_target.atomic({PLAIT_ATOMIC_OR, 8, 0, 0, &incoming[2 * length + 8]},
                                       source, options));
        ops.push_back(to_target.put(outgoing, sink, options));
        ops.push_back(to_target.send(outgoing, 2, options));
        ops.push_back(to_target.stream_send(outgoing, options));
        ops.push_back(to_target.flush(options));
        settle();
        for (const Op &op : ops) {
            if (!by_deadline) {
                op.cancel();
            }
            /* A receive can read the stopped sender's buffer by itself, and by RDMA so can a get.
             */
            if (wait(op) != PLAIT_OK || (&op != &ops[1] && !(&op == &ops[0] && path().is_rdma()))) {
                EXPECT_EQ(by_deadline ? PLAIT_ERR_DEADLINE : PLAIT_ERR_CANCELED, op.status())
                    << "operation " << &op - ops.data();
            }
        }
        fill(outgoing, reused);
        fill(incoming, reused);

        pair.child().resume();
        finish(to_target.flush());
        pair.child().tell();
        EXPECT_BYTES(buffer_of(false), pair.child().hear());
        EXPECT_TRUE(all_are(incoming, reused));
        EXPECT_EQ(PLAIT_OK, to_target.failure);
    }
}

TEST_P(stopped_peer, cannot_write_to_a_region_that_was_unmapped_in_the_middle_of_its_put)
{
    SplitPair pair(path(), [](Peer &, Endpoint &to_initiator, const Channel &parent) {
        const Bytes sent(enormous, original);
        const Key key = to_initiator.unpack(parent.hear());
        parent.tell(buffer_of(wait(to_initiator.put(sent, key))));
    });
    Region region = pair.initiator().map(enormous);
    pair.child().tell(region.key());
    until([&] { return region.bytes()[0] == original; });
    pair.child().stop();

    region.unmap();
    ASSERT_FALSE(all_are(region, original));
    fill(region, reused);

    pair.child().resume();
    EXPECT_BYTES(buffer_of(PLAIT_ERR_ACCESS), pair.child().hear());
    finish(pair.to_target().flush());
    EXPECT_TRUE(all_are(region, reused));
}

using held_up_progress = PairTest;
RUN_OVER(held_up_progress, paths_named({"shm_wireup", "tcp4_wireup"}));

/* The codec stands for whatever holds a progress call up, just after it has read its lanes. */
TEST_P(held_up_progress, takes_in_what_has_arrived_before_it_applies_a_deadline)
{
    constexpr uint64_t timeout = 200 * millisecond;
    const plait_codec_t codec = {nullptr, [](void *state, size_t, const void *, size_t) {
                                     (*static_cast<std::function<void()> *>(state))();
                                     return PLAIT_OK;
                                 }};
    SplitPair pair(path(), [](Peer &, Endpoint &to_initiator, const Channel &parent) {
        for (Bytes tag = parent.hear(); !tag.empty(); tag = parent.hear()) {
            finish(to_initiator.send(tag, tag[0], PLAIT_OP_EAGER));
            parent.tell();
        }
    });
    /* Makes no progress, which a codec must not. */
    const auto have_sent = [&](uint8_t tag) {
        pair.child().tell(Bytes{tag});
        for (const uint64_t end = now() + default_patience;
             !pair.child().has_news() && now() < end;) {
            std::this_thread::yield();
        }
        pair.child().hear();
    };
    Bytes tag(1);

    until([&] {
        const Op timed = pair.initiator().recv(tag, 2, PLAIT_TAG_EXACT, Options().timeout(timeout));
        bool sent_in_time = false;
        std::function<void()> hold_up = [&] {
            sent_in_time = timed.pending();
            if (sent_in_time) {
                have_sent(2);
                std::this_thread::sleep_for(std::chrono::nanoseconds(timeout));
            }
        };
        Buffer packed(&hold_up, tag.size());
        packed.layout = PLAIT_LAYOUT_CODEC;
        packed.codec = &codec;
        const Op first = pair.initiator().recv(packed, 1);

        have_sent(1);
        std::this_thread::sleep_for(std::chrono::milliseconds(20)); /* so the next call polls */
        finish(first);
        EXPECT_EQ(sent_in_time ? PLAIT_OK : PLAIT_ERR_DEADLINE, wait(timed));
        return sent_in_time;
    });
    pair.child().tell();
}
