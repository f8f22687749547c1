/* Flushes that are pending while the set of lanes changes. */
#include "scene.h"

#include <algorithm>

namespace
{

/* A put with no completion of its own, so that only the flush vouches for it. */
class FlushedPut
{
public:
    FlushedPut(Scene &scene, size_t length, bool whole_worker = false)
        : data_(pattern(length)), region_(scene.target().map(length)),
          key_(scene.to_target().unpack(region_)), flush_(post(scene, whole_worker))
    {
    }

    const Op &flush() const { return flush_; }

    /* Op itself fails the test if a callback runs twice. */
    void expect_one_completion() const
    {
        finish(flush_);
        pass_time();
        EXPECT_EQ(1u, flush_.callbacks());
    }

private:
    Op post(Scene &scene, bool whole_worker)
    {
        const Options check = Options().then([this] {
            if (plait_op_status(flush_.raw()) == PLAIT_OK) {
                EXPECT_BYTES(data_, region_);
            }
        });

        EXPECT_GE(plait_put(scene.to_target().raw(), data_.data(), data_.size(), key_.at(0).address,
                            key_.raw(), nullptr, nullptr),
                  PLAIT_OK);
        return whole_worker ? scene.initiator().flush(check) : scene.to_target().flush(check);
    }

    Bytes data_;
    Region region_;
    Key key_;
    Op flush_;
};

enum Step {
    complete, /* a lane that was held lets its data through */
    fail,
    add,
    close_endpoint
};

/* Each step has a lane of its own: `turn` says which. The flush starts with the lane to be added
 * down, and the other two held. */
void run_steps(const Layout &layout, const std::array<Step, 4> &steps, unsigned turn, Side failing)
{
    const Rails completing = rail(turn), broken = rail((turn + 1) % 3),
                added = rail((turn + 2) % 3);
    Scene scene(layout);
    Faults &faults = scene.faults;
    Ops closes;

    scene.open_lanes();
    faults.cut(Side::initiator, added);
    faults.reset(Side::target, added);
    faults.hold(Side::initiator);
    const FlushedPut put(scene, 400 * KiB, turn == 1);
    pass_time();
    ASSERT_TRUE(put.flush().pending());

    for (Step step : steps) {
        if (step == complete) {
            faults.restore(completing);
        } else if (step == fail) {
            faults.cut(failing, broken);
            faults.reset(other(failing), broken);
        } else if (step == add) {
            faults.restore(added);
            until([&] {
                return !put.flush().pending() || (faults.open_rails(Side::target) & added);
            });
        } else {
            closes.push_back(scene.to_target().close());
        }
        pass_time();
    }

    put.expect_one_completion();
    finish(closes);
    until([&] { return scene.to_initiator().count(PLAIT_EVENT_PEER_CLOSED) == 1; });
}

void run_every_order(const Layout &layout, bool every_turn)
{
    std::array<Step, 4> steps = {complete, fail, add, close_endpoint};
    unsigned order = 0;

    do {
        for (unsigned variant = 0; variant < 6 && !testing::Test::HasFailure(); variant++) {
            if (every_turn || variant == order % 6) {
                SCOPED_TRACE(testing::PrintToString(steps) + " variant " + std::to_string(variant));
                run_steps(layout, steps, variant % 3, both_sides.at(variant / 3));
            }
        }
        order++;
    } while (std::next_permutation(steps.begin(), steps.end()));
}

} // namespace

using flush_lanes = SceneTest;
RUN_ON(flush_lanes, layouts({3}));

TEST_P(flush_lanes, completes_once_in_every_order_of_complete_fail_add_and_close)
{
    run_every_order(GetParam(), false);
}

TEST_P(flush_lanes, waits_for_a_held_lane_though_the_others_work)
{
    faults().hold(Side::initiator, scene().record_rail());
    const FlushedPut put(scene(), 8);

    pass_time();
    EXPECT_TRUE(put.flush().pending());
    faults().restore();
    put.expect_one_completion();
}

TEST_P(flush_lanes, outlives_every_lane_that_it_started_on)
{
    faults().hold(Side::initiator);
    const FlushedPut put(scene(), 400 * KiB);

    for (unsigned i = 0; i < 3; i++) {
        faults().cut(Side::initiator, rail(i));
        pass_time();
        EXPECT_TRUE(put.flush().pending());
    }
    EXPECT_EQ(0u, to_target().info().live_lanes);

    const FlushedPut with_no_lane(scene(), 8);
    faults().restore(rail(2));
    put.expect_one_completion();
    with_no_lane.expect_one_completion();
}

TEST_P(flush_lanes, is_not_counted_off_by_a_lane_that_fails_again_and_again)
{
    const Rails carrier = scene().record_rail();
    const Rails flapping = carrier == rail(2) ? rail(1) : rail(2);

    faults().hold(Side::initiator, carrier);
    const FlushedPut put(scene(), 8);
    for (int i = 0; i < 3; i++) {
        until([&] { return (scene().live_rails() & flapping) != 0; });
        faults().reset(Side::initiator, flapping);
        until([&] { return (scene().live_rails() & flapping) == 0; });
        EXPECT_TRUE(put.flush().pending());
    }
    faults().restore();
    put.expect_one_completion();
}

TEST_P(flush_lanes, is_cancelled_once_by_a_forced_close_in_mid_failover)
{
    faults().hold(Side::initiator);
    const FlushedPut put(scene(), 400 * KiB);

    faults().reset(Side::initiator, scene().all_rails() & ~rail(1));
    plait_worker_progress(initiator().worker());
    finish(to_target().close(PLAIT_OP_FORCE));
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(put.flush()));
    faults().restore();
    EXPECT_NE(PLAIT_OK, to_initiator().wait_for_failure());
    EXPECT_EQ(1u, put.flush().callbacks());
}

using slow_flush_lanes = SceneTest;
RUN_ON(slow_flush_lanes, layouts({3}));

TEST_P(slow_flush_lanes, completes_once_in_every_order_with_each_lane_in_each_role)
{
    run_every_order(GetParam(), true);
}

/* The last lane of a configuration is the routed one, which is used when the others are gone. */
using flush_lane_63 = SceneTest;
RUN_ON(flush_lane_63, layouts({64}));

TEST_P(flush_lane_63, completes_on_the_last_lane_and_survives_its_loss)
{
    Scene scene(GetParam(), {"PLAIT_MAX_LANES=2"});
    const auto on_last_lane = [&] { return scene.to_target().info().live_lanes == rail(63); };

    scene.open_lanes(rail(0));
    scene.faults.hold(Side::initiator);
    const FlushedPut first(scene, 400 * KiB);
    for (Side side : both_sides) {
        scene.faults.cut(side, ~rail(63));
    }
    first.expect_one_completion();
    ASSERT_TRUE(on_last_lane());

    scene.faults.hold(Side::initiator);
    const FlushedPut second(scene, 400 * KiB);
    pass_time();
    EXPECT_TRUE(second.flush().pending());
    scene.faults.reset(Side::initiator, rail(63));
    second.expect_one_completion();
    EXPECT_TRUE(on_last_lane());
}

/* The spare connection manager is tried first. Its lane dies, the endpoint is reconfigured for the
 * next one, and then again when the listener accepts. */
class flush_cm_fallback : public testing::TestWithParam<Layout>
{
protected:
    /* Returns whether the exchange lasted until that event. */
    static bool fail_at(Side side, unsigned event, bool second_too)
    {
        Scene scene(GetParam(), {std::string("PLAIT_CM=") + spare_cm + ",sockcm"});
        Faults &faults = scene.faults;
        const std::vector<Arrival> &arrivals = scene.target().collect(1);

        faults.at_event(side, event, [&](Rails) {
            faults.reset(side);
            faults.at_event(side, second_too ? 3 : 0, [&](Rails) { faults.reset(side); });
        });
        const Op message = scene.to_target().am_send(1, {});
        const Op flush =
            scene.to_target().flush(Options().then([&] { EXPECT_EQ(1u, arrivals.size()); }));

        finish(flush);
        if (side == Side::initiator && event == 1) {
            EXPECT_STREQ("sockcm", scene.to_target().info().cm);
        }
        scene.expect_working();
        EXPECT_EQ(1u, flush.callbacks());
        EXPECT_EQ(1u, arrivals.size());
        return faults.lanes_broken() > 0;
    }
};

static Layouts cm_layouts()
{
    Layouts result;

    for (const Layout &layout : layouts({0, 2})) {
        if (layout.by_cm) {
            result.push_back(layout);
        }
    }
    return result;
}

RUN_ON(flush_cm_fallback, cm_layouts());

TEST_P(flush_cm_fallback, a_pending_flush_completes_once)
{
    for (bool second_too : {false, true}) {
        for (Side side : both_sides) {
            unsigned event = 1;

            while (!HasFailure() && fail_at(side, event, second_too)) {
                event++;
            }
            EXPECT_GT(event, 1u);
        }
    }
}
