/* The ways in which a failover can repeat, lose or reorder work, each set up on purpose. */
#include "scene.h"

#include <deque>
#include <numeric>

class traps : public SceneTest
{
protected:
    /* What the initiator sends from now on arrives, but it never learns so. */
    void lose_acknowledgements()
    {
        faults().forget_consumption(Side::initiator);
        faults().hold(Side::target);
    }

    /* Breaks the initiator's lanes. What is held on them stays held. */
    void fail_over()
    {
        const unsigned before = faults().lanes_broken();

        faults().reset(Side::initiator);
        EXPECT_GT(faults().lanes_broken(), before);
    }

    void fail_over_and_lose_what_came_back()
    {
        fail_over();
        faults().reset(Side::target);
    }

    /* It gets no further if the receiver has closed its end, which is the fence under test. */
    void release_stale_data()
    {
        EXPECT_GT(faults().stale_bytes() + faults().bytes_held(Side::target), 0u);
        faults().restore();
        pass_time();
        scene().expect_working();
    }

    void wait_until_held(Side side, size_t bytes = 1)
    {
        until([&] { return faults().bytes_held(side) >= bytes; });
    }

    /* A put of the value as it is now. */
    Op put(uint64_t value, Remote to)
    {
        values_.push_back(value);
        return to_target().put(buffer_of(values_.back()), to);
    }

    static constexpr size_t large = 600 * KiB;

private:
    std::deque<uint64_t> values_;
};

RUN_ON(traps, layouts({0, 2}));

TEST_P(traps, a_fetch_add_is_applied_once_when_its_reply_is_lost)
{
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);

    counter.word() = 41;
    lose_acknowledgements();
    const Fetch fetch = to_target().fetch_add(key, 1);
    until([&] { return counter.word() == 42; });
    EXPECT_TRUE(fetch.op.pending());
    fail_over_and_lose_what_came_back();

    EXPECT_EQ(41u, wait(fetch));
    scene().expect_working();
    EXPECT_EQ(42u, counter.word());
    EXPECT_GT(to_target().counters().replays, 0u);
}

TEST_P(traps, a_fetch_add_is_applied_once_when_its_request_is_lost)
{
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);

    faults().hold(Side::initiator);
    const Fetch fetch = to_target().fetch_add(key, 1);
    wait_until_held(Side::initiator);
    fail_over();

    EXPECT_EQ(0u, wait(fetch));
    release_stale_data();
    EXPECT_EQ(1u, counter.word());
}

TEST_P(traps, fetch_add_results_stay_unique_through_many_failures)
{
    constexpr size_t count = 600;
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);
    std::vector<Fetch> fetches;
    std::vector<unsigned> seen(count);

    for (size_t i = 0; i < count; i++) {
        fetches.push_back(to_target().fetch_add(key, 1));
        if (i % 150 == 100) {
            lose_acknowledgements();
        } else if (i % 150 == 149) {
            until([&] { return counter.word() > i; });
            fail_over_and_lose_what_came_back();
            wait(fetches.back());
        }
    }
    for (const Fetch &fetch : fetches) {
        seen.at(wait(fetch))++;
    }
    EXPECT_EQ(std::vector<unsigned>(count, 1), seen);
    EXPECT_EQ(count, counter.word());
}

TEST_P(traps, a_send_reported_done_is_replayed_with_the_bytes_it_had_then)
{
    Bytes sent = pattern(1000), received(1000);

    faults().hold(Side::initiator);
    finish(to_target().send(sent));
    fill(sent, 0xee);
    fail_over();

    finish(target().recv(received));
    EXPECT_BYTES(pattern(1000), received);
    release_stale_data();
}

TEST_P(traps, records_that_arrive_on_two_lanes_at_once_run_once)
{
    const Rails carrier = scene().record_rail();
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);
    Ops adds;

    target().pause();
    faults().hold(Side::initiator, carrier);
    for (int i = 0; i < 200; i++) {
        adds.push_back(to_target().atomic({PLAIT_ATOMIC_ADD, 8, 1, 0, nullptr}, key));
    }
    pass_time();
    faults().reset(Side::initiator, carrier);
    pass_time();
    faults().restore();
    pass_time();
    target().resume();

    finish(adds);
    release_stale_data();
    EXPECT_EQ(200u, counter.word());
}

TEST_P(traps, a_stale_put_does_not_overwrite_a_later_one)
{
    const Region x = target().map(8);
    const Key key = to_target().unpack(x);

    faults().hold(Side::initiator);
    const Op first = put(1, key);
    wait_until_held(Side::initiator);
    fail_over();
    finish(to_target().flush());
    EXPECT_EQ(1u, x.word());

    finish(put(2, key));
    release_stale_data();
    EXPECT_EQ(2u, x.word());
}

TEST_P(traps, stale_chunks_do_not_overwrite_a_later_put)
{
    const Region region = target().map(large);
    const Key key = to_target().unpack(region);
    const Bytes older = pattern(large, 1), newer = pattern(large, 2);

    faults().hold(Side::initiator);
    const Op first = to_target().put(older, key);
    wait_until_held(Side::initiator);
    pass_time();
    fail_over();
    finish(first);
    EXPECT_BYTES(older, region);

    finish(to_target().put(newer, key));
    release_stale_data();
    EXPECT_BYTES(newer, region);
}

TEST_P(traps, a_flag_that_the_target_has_cleared_is_not_set_again)
{
    const Region flag = target().map(8);
    const Key key = to_target().unpack(flag);

    lose_acknowledgements();
    const Op raise = put(1, key);
    until([&] { return flag.word() == 1; });
    flag.word() = 0;
    fail_over_and_lose_what_came_back();

    finish(raise);
    scene().expect_working();
    EXPECT_EQ(0u, flag.word());
}

TEST_P(traps, a_large_put_that_the_target_has_consumed_is_not_written_again)
{
    const Region region = target().map(large);
    const Key key = to_target().unpack(region);
    const Bytes data = pattern(large);
    const Op op = to_target().put(data, key);

    /* The target alone runs last, so its confirmation is still on its way. */
    while (difference(data, region) != "") {
        ASSERT_TRUE(op.pending());
        plait_worker_progress(initiator().worker());
        faults().forget_consumption(Side::target);
        plait_worker_progress(target().worker());
    }
    fill(region, 0);
    fail_over_and_lose_what_came_back();

    finish(op);
    scene().expect_working();
    EXPECT_BYTES(Bytes(large), region);
}

TEST_P(traps, a_put_is_not_replayed_behind_a_later_add)
{
    const Region x = target().map(8);
    const Key key = to_target().unpack(x);
    const uint64_t zero = 0;

    x.word() = 100;
    lose_acknowledgements();
    /* With no operation to complete, the fence need not wait for an answer. */
    ASSERT_EQ(PLAIT_OK, plait_put(to_target().raw(), &zero, sizeof(zero), key.at(0).address,
                                  key.raw(), nullptr, nullptr));
    to_target().fence();
    const Fetch add = to_target().fetch_add(key, 1);
    until([&] { return x.word() == 1; });
    fail_over_and_lose_what_came_back();

    EXPECT_EQ(0u, wait(add));
    scene().expect_working();
    EXPECT_EQ(1u, x.word());
}

TEST_P(traps, a_replayed_get_does_not_see_a_later_put)
{
    for (size_t length : {size_t{8}, large}) {
        const Bytes before = pattern(length, 1), after = pattern(length, 2);
        Bytes memory = before, fetched(length);
        const Region region = target().map(Buffer(memory));
        const Key key = to_target().unpack(region);

        lose_acknowledgements();
        const Op get = to_target().get(fetched, key);
        to_target().fence();
        const Op later = to_target().put(after, key);
        wait_until_held(Side::target);
        fail_over_and_lose_what_came_back();

        finish(get);
        finish(later);
        EXPECT_BYTES(before, fetched);
        EXPECT_BYTES(after, memory);
    }
}

TEST_P(traps, a_late_answer_to_a_get_does_not_touch_the_returned_buffer)
{
    Bytes memory = pattern(large), fetched(large);
    const Region region = target().map(Buffer(memory));
    const Key key = to_target().unpack(region);

    faults().hold(Side::target);
    const Op get = to_target().get(fetched, key);
    wait_until_held(Side::target, 16 * KiB);
    faults().reset(Side::target);
    finish(get);
    EXPECT_BYTES(memory, fetched);

    fill(fetched, 0);
    release_stale_data();
    EXPECT_BYTES(Bytes(large), fetched);
}

TEST_P(traps, held_chunks_do_not_touch_the_buffer_of_a_cancelled_get)
{
    Bytes memory = pattern(large), fetched(large);
    const Region region = target().map(Buffer(memory));
    const Key key = to_target().unpack(region);

    faults().hold(Side::target);
    const Op get = to_target().get(fetched, key);
    wait_until_held(Side::target, 16 * KiB);
    get.cancel();
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(get));

    release_stale_data();
    EXPECT_BYTES(Bytes(large), fetched);
}

TEST_P(traps, a_replay_does_not_reach_a_region_that_was_unmapped_meanwhile)
{
    Bytes memory(8);
    Region region = target().map(Buffer(memory));
    const Key key = to_target().unpack(region);

    faults().hold(Side::initiator);
    const Op op = put(1, key);
    wait_until_held(Side::initiator);
    region.unmap();
    const Region successor = target().map(Buffer(memory));
    fail_over();

    EXPECT_EQ(PLAIT_ERR_ACCESS, wait(op));
    release_stale_data();
    EXPECT_BYTES(Bytes(8), memory);
}

TEST_P(traps, a_key_from_before_a_failover_works_after_it)
{
    for (const Region &region : {target().map(8), target().allocate(8)}) {
        const Key key = to_target().unpack(region);

        finish(put(1, key));
        fail_over();
        EXPECT_EQ(1u, wait(to_target().fetch_add(key, 1)));
        EXPECT_EQ(2u, region.word());
    }
}

/* On shm this is a direct store, and elsewhere a record. Neither may happen twice. */
TEST_P(traps, an_update_of_allocated_memory_is_never_replayed)
{
    const Region region = target().allocate(16);
    const Key key = to_target().unpack(region);

    lose_acknowledgements();
    const Op store = put(1, key);
    const Op add = to_target().atomic({PLAIT_ATOMIC_ADD, 8, 1, 0, nullptr}, key.at(8));
    until([&] { return region.word(0) == 1 && region.word(1) == 1; });
    region.word(0) = 0;
    fail_over_and_lose_what_came_back();

    finish(to_target().flush());
    EXPECT_EQ(0u, region.word(0));
    EXPECT_EQ(1u, region.word(1));
}

TEST_P(traps, a_flag_in_allocated_memory_does_not_overtake_data_that_needs_a_replay)
{
    const Region data = target().map(8), flag = target().allocate(8);
    const Key data_key = to_target().unpack(data), flag_key = to_target().unpack(flag);
    const uint64_t value = 7;

    faults().hold(Side::initiator);
    ASSERT_EQ(PLAIT_OK, plait_put(to_target().raw(), &value, sizeof(value), data_key.at(0).address,
                                  data_key.raw(), nullptr, nullptr));
    to_target().fence();
    const Op raise = put(1, flag_key);
    pass_time();
    EXPECT_EQ(0u, flag.word());

    fail_over();
    until([&] { return flag.word() == 1; });
    EXPECT_EQ(value, data.word());
}

/* More than the sender may keep unacknowledged, so operations queue behind a full window. */
TEST_P(traps, recovery_does_not_wait_behind_full_windows_on_both_sides)
{
    constexpr uint64_t count = 700;
    const Bytes payload = pattern(8 * KiB);
    std::array<uint64_t, 2> arrived{};
    Ops sends;

    for (Side side : both_sides) {
        scene().peer(side).handle(1, [&, side](plait_message_t *message) {
            uint64_t &next = arrived.at(static_cast<size_t>(side));
            EXPECT_BYTES(buffer_of(next), Buffer(message->header, message->header_length));
            next++;
        });
        faults().hold(side);
    }

    std::vector<uint64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    for (const uint64_t &number : numbers) {
        for (Side side : both_sides) {
            sends.push_back(scene().endpoint(side).am_send(1, buffer_of(number), payload));
        }
    }
    pass_time();
    EXPECT_TRUE(sends.back().pending());

    fail_over_and_lose_what_came_back();
    faults().at_event(Side::target, 8, [this](Rails) { faults().reset(Side::target); });
    finish(sends);
    scene().expect_working();
    EXPECT_FALSE(faults().is_pending(Side::target));
    EXPECT_EQ((std::array<uint64_t, 2>{count, count}), arrived);
}

using pauses = traps;
RUN_ON(pauses, layouts({0}));

TEST_P(pauses, a_paused_peer_is_not_dead_even_if_a_lane_breaks_meanwhile)
{
    configure({"PLAIT_PEER_TIMEOUT=100ms"});
    const Bytes sent = pattern(large);
    Bytes received(large);
    const Op receive = target().recv(received);

    target().pause();
    const Op send = to_target().send(sent);
    fail_over();
    progress_for(450 * millisecond);
    target().resume();

    finish(receive);
    finish(send);
    EXPECT_BYTES(sent, received);
    scene().expect_working();
}
