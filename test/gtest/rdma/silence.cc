/* Work leaves a silent lane before that closes, unless a device is moving it in a user's memory. */
#include "lab.h"

class silent_rail : public Lab
{
protected:
    /* No device gives up by itself, so only Plait's own rules move anything. */
    void connect_with_guesses()
    {
        connect({"PLAIT_RC_ACK_TIMEOUT=8s", "PLAIT_LANE_TIMEOUT=auto"});
        chat_until([&] { return is_whole(); });
    }

    bool is_whole()
    {
        const auto has_two = [](const Endpoint &ep) {
            return __builtin_popcountll(ep.info().live_lanes) >= 2 && ep.info().suspect_lanes == 0;
        };

        return is_on("rc_verbs") && has_two(to_target()) && has_two(to_initiator());
    }

    template <typename... Each> static void finish_all(const Each &...ops) { (finish(ops), ...); }

    unsigned lanes_closed()
    {
        return to_target().count(PLAIT_EVENT_LANE_DOWN) +
               to_initiator().count(PLAIT_EVENT_LANE_DOWN);
    }

    /* Cuts the first rail for `errand`, and mends it for `afterwards`, by when the lane has
     * delivered all that it held. A lane with work that is not doubted closes sooner than the slow
     * rule applies, so only the quick one can move work with no lane closed. A machine that stalls
     * may let the lane close first, and gets more tries. */
    void expect_quick_move(const std::function<void()> &errand,
                           const std::function<void()> &afterwards, Caller caller = Caller())
    {
        until(
            [&] {
                chat_until([&] { return is_whole(); }, caller);
                const unsigned before = lanes_closed();

                near().cut = true;
                errand();
                const bool doubted = to_target().info().suspect_lanes != 0;

                near().cut = false;
                until([&] { return is_whole(); }, default_patience, caller);
                afterwards();
                return HasFailure() || (doubted && lanes_closed() == before);
            },
            default_patience, caller);
    }

    void expect_records_to_move_and_take_effect_once()
    {
        const std::vector<Arrival> &handled = target().collect(3);
        const Region region = target().map(4 * KiB);
        const Region counter = target().map(sizeof(uint64_t));
        const Key key = to_target().unpack(region);
        const Key counter_key = to_target().unpack(counter);
        const Bytes sent = pattern(4 * KiB);
        uint64_t rounds = 0;

        expect_quick_move(
            [&] {
                Bytes received(sent.size());
                Bytes streamed(sent.size());

                finish_all(target().recv(received, 7), to_target().send(sent, 7),
                           to_initiator().stream_recv(streamed, PLAIT_OP_WAIT_ALL),
                           to_target().stream_send(sent),
                           to_target().am_send(3, Buffer(sent).part(0, 8)),
                           to_target().put(sent, key),
                           to_target().atomic({PLAIT_ATOMIC_ADD, 8, 1, 0, nullptr}, counter_key),
                           to_target().flush());
                EXPECT_BYTES(sent, received);
                EXPECT_BYTES(sent, streamed);
                EXPECT_BYTES(sent, region);
                fill(region, 0);
            },
            [&] {
                rounds++;
                EXPECT_EQ(rounds, counter.word());
                EXPECT_EQ(rounds, handled.size());
                EXPECT_FALSE(target().probe(7));
                EXPECT_EQ(0U, to_initiator().info().stream_bytes);
                EXPECT_BYTES(Bytes(sent.size()), region);
            });
    }
};

TEST_F(silent_rail, records_move_to_another_port_with_no_lane_closed_and_take_effect_once)
{
    equip(STRICT_ROCE, 2);
    connect_with_guesses();
    expect_records_to_move_and_take_effect_once();
}

TEST_F(silent_rail, records_move_to_tcp_likewise_and_traffic_returns)
{
    connect_with_guesses();
    expect_records_to_move_and_take_effect_once();

    const uint64_t sent = near().counts.sent_bytes;

    chat_until([&] { return near().counts.sent_bytes > sent + KiB; });
}

/* They take all of the lane's credits. */
TEST_F(silent_rail, a_flood_of_records_moves_too)
{
    connect_with_guesses();
    const Bytes sent = pattern(MiB);
    const Region region = target().map(sent.size());
    const Key key = to_target().unpack(region);

    expect_quick_move(
        [&] {
            Ops ops;

            for (size_t at = 0; at < sent.size(); at += 8 * KiB) {
                ops.push_back(to_target().put(Buffer(sent).part(at, 8 * KiB), key.at(at)));
            }
            ops.push_back(to_target().flush());
            finish(ops);
            EXPECT_BYTES(sent, region);
            fill(region, 0);
        },
        [&] { EXPECT_BYTES(Bytes(sent.size()), region); });
}

/* Nothing but its READ is on the lane. */
TEST_F(silent_rail, a_small_get_is_made_again_and_its_first_read_lands_nowhere)
{
    connect_with_guesses();
    Bytes source = pattern(4 * KiB);
    const Region region = target().map(source);
    const Key key = to_target().unpack(region);
    Bytes received(source.size());
    uint64_t read = 0;

    expect_quick_move(
        [&] {
            read = near().counts.read_bytes;
            finish(to_target().get(received, key));
            EXPECT_BYTES(source, received);
            fill(received, 0);
        },
        [&] { EXPECT_BYTES(Bytes(source.size()), received); });
    EXPECT_GE(near().counts.read_bytes, read + source.size()) << "the first READ never ran";
}

TEST_F(silent_rail, transfers_that_no_device_has_begun_keep_off_a_doubted_lane)
{
    equip(STRICT_ROCE, 2);
    connect_with_guesses();
    const Bytes sent = pattern(bulk);
    const Region region = map_direct(target(), {nullptr, bulk});
    const Key key = to_target().unpack(region);

    expect_quick_move(
        [&] {
            Bytes received(bulk);
            Bytes got(bulk);

            finish_all(target().recv(received), to_target().send(sent));
            finish_all(to_target().put(sent, key), to_target().flush());
            finish(to_target().get(got, key));
            EXPECT_BYTES(sent, received);
            EXPECT_BYTES(sent, got);
            fill(region, 0);
        },
        [&] { EXPECT_BYTES(Bytes(bulk), region); });
}

TEST_F(silent_rail, a_devices_work_in_a_users_memory_waits_for_its_lane_to_close)
{
    connect_with_guesses();
    Bytes source = pattern(64 * KiB);
    const Region readable = target().map(source);
    const Region direct = map_direct(target(), {nullptr, 64});
    const Key from = to_target().unpack(readable);
    const Key to = to_target().unpack(direct);
    Bytes received(source.size());

    for (const bool writes : {false, true}) {
        const Buffer destination = writes ? Buffer(direct) : Buffer(received);
        const Buffer data = Buffer(source).part(0, destination.length);

        /* A lane that is doubted already takes no work, so that round shows nothing. */
        for (bool was_posted = false; !was_posted && !HasFailure();) {
            chat_until([&] { return is_whole(); });
            finish(to_target().flush());
            const unsigned before = lanes_closed();

            was_posted = is_whole();
            near().cut = true;
            finish(writes ? to_target().put(data, to) : to_target().get(received, from));
            EXPECT_TRUE(!was_posted || lanes_closed() > before);
            EXPECT_BYTES(data, destination);
            fill(destination, 0);
            near().cut = false;
            chat_until([&] { return is_whole(); });
            EXPECT_BYTES(Bytes(destination.length), destination);
        }
    }
}

/* A doubt that was wrong leaves such work where it is. */
TEST_F(silent_rail, a_lane_that_answers_again_finishes_its_work_and_stays_open)
{
    connect_with_guesses();
    Bytes source = pattern(MiB);
    const Region region = target().map(source);
    const Key key = to_target().unpack(region);
    Bytes received(source.size());
    uint64_t over_tcp = 0;
    Ops ops;

    expect_quick_move(
        [&] {
            fill(received, 0);
            over_tcp = bytes_over(to_target(), "tcp");
            ops.clear();
            ops.push_back(to_target().get(received, key));
            finish_all(target().recv({}, 7), to_target().send({}, 7));
        },
        [&] {
            finish(ops);
            EXPECT_BYTES(source, received);
        });
    EXPECT_LT(bytes_over(to_target(), "tcp") - over_tcp, source.size() / 100);
}

/* The first WRITE can land until the target has closed its end of the lane. */
TEST_F(silent_rail, no_write_overtakes_one_that_was_cancelled_on_a_doubted_lane)
{
    equip(STRICT_ROCE, 2);
    connect_with_guesses();
    const Bytes older(2 * MiB, 1); /* more than one lane takes at a time */
    const Region direct = map_direct(target(), {nullptr, older.size()});
    const Key key = to_target().unpack(direct);
    const Bytes newer = pattern(64);

    finish(to_target().flush());
    until([&] { return is_whole(); });
    near(0).cut = true;
    const Op first = to_target().put(older, key);

    until(
        [&] { return !is_sound(to_target(), "rc_verbs", port_name(near(0))) || !first.pending(); });
    target().pause();
    const bool was_pending = first.pending();
    const uint64_t written = near(1).counts.writes;

    first.cancel();
    const Op second = to_target().put(newer, key);

    progress_for(10 * millisecond);
    EXPECT_TRUE(!was_pending || near(1).counts.writes == written);
    target().resume();
    finish_all(second, to_target().flush());
    EXPECT_BYTES(newer, direct.part(0, newer.size()));
}
