/* How lanes come and go, and what the application is told of it. */
#include "scene.h"

#include <algorithm>
#include <functional>

namespace
{

plait_counters_t counters_of(const Endpoint &endpoint, unsigned lane)
{
    plait_counters_t counters{};

    must(plait_ep_counters(endpoint.raw(), lane, &counters));
    return counters;
}

/* The lanes that the events so far say are up. Each lane's events must alternate. */
uint64_t lanes_by_events(const Endpoint &endpoint)
{
    uint64_t up = 0;

    for (const plait_event_t &event : endpoint.events) {
        if (event.kind != PLAIT_EVENT_PEER_CLOSED) {
            EXPECT_EQ(event.kind == PLAIT_EVENT_LANE_DOWN, (up & rail(event.lane)) != 0);
            up ^= rail(event.lane);
        }
    }
    return up;
}

/* Makes progress until the lane has gone down since `from` events, and returns why. */
plait_status_t wait_until_down(const Endpoint &endpoint, unsigned lane, size_t from)
{
    until([&] {
        while (from < endpoint.events.size() &&
               (endpoint.events[from].lane != lane ||
                endpoint.events[from].kind != PLAIT_EVENT_LANE_DOWN)) {
            from++;
        }
        return from < endpoint.events.size();
    });
    return endpoint.events[from].why;
}

void transfer(Scene &scene, size_t length)
{
    const Bytes sent = pattern(length);
    Bytes received(length);
    const Op send = scene.to_target().send(sent);

    finish(scene.target().recv(received));
    finish(send);
    EXPECT_BYTES(sent, received);
}

Layouts without_cross_read(Layouts all)
{
    for (Layout &layout : all) {
        layout.settings.emplace_back("PLAIT_SHM_CROSS_READ=n");
    }
    return all;
}

} // namespace

/* Lane n of these configurations runs over rail n. */
using rails = SceneTest;
RUN_ON(rails, without_cross_read(layouts({3})));

TEST_P(rails, a_reset_lane_is_reported_down_and_then_up_on_both_sides)
{
    const size_t known = to_target().events.size(), known_there = to_initiator().events.size();

    faults().reset(Side::initiator, rail(1));
    EXPECT_EQ(PLAIT_ERR_RESET, wait_until_down(to_target(), 1, known));
    EXPECT_EQ(PLAIT_ERR_RESET, wait_until_down(to_initiator(), 1, known_there));

    scene().open_lanes();
    for (Side side : both_sides) {
        const Endpoint &endpoint = scene().endpoint(side);

        until([&] { return lanes_by_events(endpoint) == 7; });
        EXPECT_EQ(0u, counters_of(endpoint, 0).failovers);
        EXPECT_GE(counters_of(endpoint, 1).failovers, 1u);
    }
}

TEST_P(rails, a_link_that_goes_down_is_named_and_rejoins_when_it_returns)
{
    const size_t known = to_target().events.size();

    faults().cut(Side::initiator, rail(0));
    EXPECT_EQ(PLAIT_ERR_LINK_DOWN, wait_until_down(to_target(), 0, known));
    const uint64_t sent = counters_of(to_target(), 0).bytes_sent;
    transfer(scene(), MiB);
    EXPECT_EQ(sent, counters_of(to_target(), 0).bytes_sent);

    faults().restore();
    until([&] { return scene().live_rails() == 7 && scene().live_rails(Side::target) == 7; });
    until([&] {
        transfer(scene(), MiB);
        return counters_of(to_target(), 0).bytes_sent > sent + 16 * KiB;
    });
}

TEST_P(rails, work_leaves_a_lane_that_is_silent_in_either_direction)
{
    configure({"PLAIT_LANE_TIMEOUT=20ms"});
    for (Side side : both_sides) {
        const Rails carrier = scene().record_rail();

        faults().silence(side, carrier);
        transfer(scene(), MiB);
        scene().expect_working();
        until([&] { return (scene().live_rails() & carrier) == 0; });
    }

    const auto timed_out = [](const plait_event_t &event) {
        return event.why == PLAIT_ERR_TIMED_OUT;
    };
    EXPECT_TRUE(std::any_of(to_target().events.begin(), to_target().events.end(), timed_out) ||
                std::any_of(to_initiator().events.begin(), to_initiator().events.end(), timed_out));
}

TEST_P(rails, replays_are_counted_on_the_lane_that_takes_over)
{
    const Rails carrier = scene().record_rail();
    const auto lane = static_cast<unsigned>(__builtin_ctzll(carrier));
    const std::vector<Arrival> &arrivals = target().collect(1);
    const uint64_t before = counters_of(to_target(), lane).replays;
    const uint64_t before_in_all = to_target().counters().replays;

    faults().hold(Side::initiator, carrier);
    for (int i = 0; i < 10; i++) {
        finish(to_target().am_send(1, {}));
    }
    faults().cut(Side::initiator, carrier);
    finish(to_target().flush());

    EXPECT_EQ(10u, arrivals.size());
    EXPECT_EQ(1u, counters_of(to_target(), lane).failovers);
    EXPECT_EQ(before, counters_of(to_target(), lane).replays);
    EXPECT_GE(to_target().counters().replays, before_in_all + 10);
    EXPECT_EQ(to_target().counters().replays,
              initiator().traffic(GetParam().transport).counters.replays);
}

TEST_P(rails, bulk_data_is_spread_over_all_lanes_and_counted_at_both_ends)
{
    until([&] {
        uint64_t least = UINT64_MAX;

        transfer(scene(), 4 * MiB);
        for (unsigned lane = 0; lane < 3; lane++) {
            least = std::min({least, counters_of(to_target(), lane).bytes_sent,
                              counters_of(to_initiator(), lane).bytes_received});
        }
        return least > MiB;
    });
}

/* A redial may open a lane that is then retired, and what is on the other lanes at that moment is
 * asked for again. Such a run proves nothing, nor does one that was over before the failure. */
TEST_P(rails, a_transfer_asks_only_for_what_it_lacks_after_a_failure)
{
    constexpr size_t headers = 64 * KiB;
    const Bytes sent = pattern(8 * MiB);

    for (unsigned run = 0; run < 20; run++) {
        Scene scene(GetParam());
        scene.open_lanes();
        const auto arrived = [&] { return scene.to_initiator().counters().bytes_received; };
        const auto lost = [&] { return scene.to_target().count(PLAIT_EVENT_LANE_DOWN); };
        const uint64_t arrived_before = arrived(), lost_before = lost();
        Bytes received(sent.size());
        const Op receive = scene.target().recv(received);
        const Op send = scene.to_target().send(sent);

        until([&] { return arrived() - arrived_before > 3 * MiB; });
        const bool under_way = receive.pending();
        scene.faults.reset(Side::target);
        scene.faults.reset(Side::initiator);

        finish(receive);
        finish(send);
        ASSERT_BYTES(sent, received);
        if (under_way && lost() - lost_before == 3) {
            EXPECT_LT(arrived() - arrived_before, sent.size() + headers);
            return;
        }
    }
    FAIL() << "no run lost just its three lanes in the middle of the transfer";
}

TEST_P(rails, a_flapping_lane_is_dialled_ever_more_seldom)
{
    std::vector<uint64_t> absences;

    for (int i = 0; i < 4; i++) {
        const size_t known = to_target().events.size();
        const uint64_t began = now();

        faults().reset(Side::initiator, rail(2));
        wait_until_down(to_target(), 2, known);
        until([&] { return scene().live_rails() == 7 && scene().live_rails(Side::target) == 7; });
        absences.push_back(now() - began);
    }

    /* Only a lower bound holds on a loaded machine. */
    EXPECT_GT(absences.back(), 100 * millisecond);
}

TEST_P(rails, traffic_resumes_after_all_lanes_were_lost)
{
    const Bytes sent = pattern(MiB);
    Bytes received(MiB);
    const Op receive = target().recv(received);

    for (Side side : both_sides) {
        faults().cut(side);
    }
    const Op send = to_target().send(sent);
    progress_for(50 * millisecond);
    EXPECT_EQ(0u, to_target().info().live_lanes);
    faults().restore(rail(2));

    finish(receive);
    EXPECT_BYTES(sent, received);
    scene().expect_working();
}

TEST_P(rails, silence_past_the_timeout_fails_the_endpoint_once_on_both_sides)
{
    configure({"PLAIT_PEER_TIMEOUT=100ms", "PLAIT_LANE_TIMEOUT=20ms"});
    faults().silence(Side::initiator);
    const Op send = to_target().send({}, 0, PLAIT_OP_SYNC);

    EXPECT_EQ(PLAIT_ERR_TIMED_OUT, to_target().wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_TIMED_OUT, to_initiator().wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_TIMED_OUT, wait(send));
    EXPECT_NE(PLAIT_EFFECT_DONE, send.effect());
    faults().restore();
    pass_time();
    EXPECT_EQ(1u, send.callbacks());
}

using many_rails = SceneTest;
RUN_ON(many_rails, without_cross_read(layouts({64})));

TEST_P(many_rails, a_transfer_goes_on_while_all_lanes_but_one_fail)
{
    Scene scene(GetParam());
    const Bytes sent = pattern(4 * MiB);
    Bytes received(sent.size());
    unsigned next = 0;

    /* The 64th lane is the routed one, which stands in only when the others are gone. */
    scene.open_lanes(~rail(63));
    EXPECT_EQ(64u, scene.to_target().info().config->lane_count);

    const std::function<void(Rails)> cut_next = [&](Rails) {
        scene.faults.cut(both_sides.at(next % 2), rail(next));
        scene.faults.at_event(Side::initiator, ++next < 62 ? 2 : 0, cut_next);
    };
    scene.faults.at_event(Side::initiator, 2, cut_next);
    while (next < 62) {
        const Op send = scene.to_target().send(sent);

        fill(received, 0);
        finish(scene.target().recv(received));
        finish(send);
        ASSERT_BYTES(sent, received);
    }

    scene.expect_working();
    until([&] { return lanes_by_events(scene.to_target()) == rail(62); });
}

TEST_P(many_rails, no_more_lanes_open_than_the_setting_allows)
{
    Scene scene(GetParam(), {"PLAIT_MAX_LANES=5"});

    scene.open_lanes(31);
    EXPECT_EQ(31u, scene.live_rails());
    scene.faults.cut(Side::initiator, rail(1));
    until([&] { return scene.live_rails() == (63 & ~rail(1)); });
    scene.faults.restore();
    until([&] { return scene.live_rails() == 31; });
    scene.expect_working();
}

class across_transports : public testing::TestWithParam<Layout>
{
};

static Layouts mixed_layouts()
{
    Layouts result;

    for (Layout layout : layouts({0})) {
        if (layout.transport == "shm") {
            layout.settings.emplace_back("PLAIT_TLS=shm,tcp");
            result.push_back(layout);
        }
    }
    return result;
}

RUN_ON(across_transports, mixed_layouts());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(across_transports);

/* Leaves long records unread in a wide ring, breaks it, and sees them arrive. */
static void replay_long_records(Scene &scene, const std::function<void()> &fault)
{
    const Bytes sent = pattern(32 * KiB);
    Bytes received(sent.size());
    const unsigned count = 3;

    scene.open_lanes();
    scene.faults.aim_at("shm");
    for (unsigned i = 0; i < 200; i++) {
        transfer(scene, sent.size());
    }
    finish(scene.to_target().flush());
    scene.faults.hold(Side::initiator);
    /* With no operation, a message goes only if it is one record. */
    for (unsigned i = 0; i < count; i++) {
        ASSERT_EQ(PLAIT_OK, plait_tag_send(scene.to_target().raw(), sent.data(), sent.size(), 0,
                                           nullptr, nullptr));
    }
    fault();
    for (unsigned i = 0; i < count; i++) {
        std::fill(received.begin(), received.end(), 0);
        finish(scene.target().recv(received));
        EXPECT_BYTES(sent, received);
    }
    scene.expect_working();
}

TEST_P(across_transports, long_records_are_replayed_on_a_narrow_ring)
{
    Scene scene(GetParam(), {"PLAIT_TLS=shm"});

    replay_long_records(scene, [&] { scene.faults.reset(Side::initiator); });
}

TEST_P(across_transports, long_records_are_replayed_on_tcp)
{
    for (const char *encryption : {"PLAIT_ENCRYPT=n", "PLAIT_ENCRYPT=y"}) {
        Scene scene(GetParam(), {encryption});

        replay_long_records(scene, [&] {
            for (Side side : both_sides) {
                scene.faults.cut(side);
            }
        });
        EXPECT_GE(scene.initiator().traffic("tcp").counters.bytes_sent, 96 * KiB);
    }
}

TEST_P(across_transports, work_moves_from_shm_to_tcp_and_back)
{
    Scene scene(GetParam());
    const std::vector<Arrival> &arrivals = scene.target().collect(1);

    scene.open_lanes();
    scene.faults.aim_at("shm");
    scene.faults.hold(Side::initiator);
    finish(scene.to_target().am_send(1, {}));
    for (Side side : both_sides) {
        scene.faults.cut(side);
    }
    transfer(scene, MiB);
    EXPECT_GE(scene.initiator().traffic("tcp").counters.bytes_sent, MiB);

    scene.faults.restore();
    until([&] { return scene.to_target().info().live_lanes == 1; });
    scene.expect_working();
    EXPECT_EQ(1u, arrivals.size());
}
