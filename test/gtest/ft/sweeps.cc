/* Runs each exchange again and again, with a fault at its first event, at its second, and so on,
 * until the fault falls after the close. */
#include "exchanges.h"

namespace
{

/* Sets off a fault on `side`, in an event on the rail `where`. */
using Strike = void (*)(Scene &scene, Side side, Rails where);

struct Fault {
    const char *name;
    Strike strike;
    bool warm; /* with all lanes open beforehand; otherwise the handshakes are swept too */
};

/* Some other rail than `where`, if there is one. */
Rails survivor(const Scene &scene, Rails where)
{
    return (where << 1 & scene.all_rails()) != 0 ? where << 1 : rail(0);
}

void reset_one(Scene &scene, Side side, Rails where)
{
    scene.faults.reset(side, where);
}

void reset_all_but_one(Scene &scene, Side side, Rails where)
{
    scene.faults.reset(side, ~survivor(scene, where));
}

void reset_all(Scene &scene, Side side, Rails)
{
    scene.faults.reset(side);
}

void cut_one(Scene &scene, Side side, Rails where)
{
    scene.faults.cut(side, where);
}

void cut_all_but_one(Scene &scene, Side side, Rails where)
{
    scene.faults.cut(side, ~survivor(scene, where));
}

void cut_all_for_a_while(Scene &scene, Side side, Rails)
{
    scene.faults.cut(side);
    scene.faults.after(millisecond, [&scene] { scene.faults.restore(); });
}

void silence_one(Scene &scene, Side side, Rails where)
{
    scene.faults.silence(side, where);
}

/* The side's data is held up, replayed, and then arrives after all. */
void delay_past_the_replay(Scene &scene, Side side, Rails where)
{
    scene.faults.hold(side, where);
    scene.faults.after(millisecond / 2, [&scene, side, where] {
        scene.faults.reset(side, where);
        scene.faults.after(millisecond / 2, [&scene] { scene.faults.restore(); });
    });
}

/* The side's data arrives, but for a while nothing comes back to say so. */
void lose_acknowledgements(Scene &scene, Side side, Rails)
{
    scene.faults.forget_consumption(side);
    scene.faults.hold(other(side));
    scene.faults.after(millisecond / 2, [&scene, side] {
        scene.faults.reset(side);
        scene.faults.restore();
    });
}

const std::vector<Fault> resets = {
    {"a reset of one lane", reset_one, false},
    {"a reset of all lanes but one", reset_all_but_one, true},
    {"a reset of all lanes", reset_all, false},
};

const std::vector<Fault> outages = {
    {"one link going down", cut_one, true},
    {"all links but one going down", cut_all_but_one, true},
    {"all links going down for a while", cut_all_for_a_while, true},
};

const std::vector<Fault> ambiguities = {
    {"data held past its replay", delay_past_the_replay, true},
    {"lost acknowledgements", lose_acknowledgements, true},
};

/* Returns whether the exchange lasted until that event. `again` is how many events after it the
 * other side loses all its lanes, or zero. */
bool run_once(const Layout &layout, const Exchange &exchange, const Fault &fault, Side side,
              unsigned event, unsigned again = 0)
{
    SCOPED_TRACE(std::string(exchange.name) + " with " + fault.name + " at event " +
                 std::to_string(event) + " of the " + name_of(side) +
                 (again != 0 ? ", and again " + std::to_string(again) + " later" : ""));
    Scene scene(layout);
    bool struck = false;

    if (fault.warm) {
        scene.open_lanes();
    }
    scene.faults.at_event(side, event, [&](Rails where) {
        struck = true;
        fault.strike(scene, side, where);
        scene.faults.at_event(other(side), again, [&](Rails) { scene.faults.reset(other(side)); });
    });
    exchange.run(scene);
    say_goodbye(scene);
    /* The workers go on closing their lanes. */
    pass_time(50);
    return struck;
}

/* With a stride above one, each sweep starts at another event than the one before. */
void sweep(const Layout &layout, const Exchange &exchange, const std::vector<Fault> &faults,
           unsigned stride)
{
    unsigned sweeps = 0;

    for (const Fault &fault : faults) {
        for (Side side : both_sides) {
            const unsigned first = 1 + sweeps++ % std::min(stride, 4u);
            unsigned event = first;

            while (!testing::Test::HasFailure() && run_once(layout, exchange, fault, side, event)) {
                event += stride;
            }
            ASSERT_GT(event, first) << exchange.name << " never met " << fault.name;
        }
    }
}

void sweep_each(const Layout &layout, const std::vector<Fault> &faults, unsigned stride)
{
    for (const Exchange &exchange : exchanges()) {
        sweep(layout, exchange, faults, stride);
    }
}

void sweep_recovery(const Layout &layout, unsigned stride)
{
    for (Side side : both_sides) {
        bool struck = true;

        for (unsigned event = 1; struck && !testing::Test::HasFailure(); event += stride) {
            for (unsigned again = 1 + event % stride; again <= 12; again += stride) {
                struck = run_once(layout, exchanges().front(), resets.back(), side, event, again);
            }
        }
    }
}

} // namespace

using sweeps = testing::TestWithParam<Layout>;
RUN_ON(sweeps, layouts({3}));

TEST_P(sweeps, put_am_flush_survives_a_reset_at_every_event)
{
    sweep(GetParam(), exchanges().front(), resets, 1);
}

TEST_P(sweeps, each_operation_survives_resets)
{
    sweep_each(GetParam(), resets, 11);
}

TEST_P(sweeps, each_operation_survives_links_going_down)
{
    sweep_each(GetParam(), outages, 23);
}

TEST_P(sweeps, each_operation_survives_stale_data_and_lost_acknowledgements)
{
    sweep_each(GetParam(), ambiguities, 17);
}

TEST_P(sweeps, put_am_flush_survives_a_second_failure_during_recovery)
{
    sweep_recovery(GetParam(), 5);
}

/* The transport's own devices, so shm is local and tcp is loopback. */
using lone_lane_sweeps = sweeps;
RUN_ON(lone_lane_sweeps, layouts({0}));

TEST_P(lone_lane_sweeps, put_am_flush_survives_a_reset_at_every_event)
{
    sweep(GetParam(), exchanges().front(), {resets.back()}, 1);
}

TEST_P(lone_lane_sweeps, each_operation_survives_a_redial)
{
    sweep_each(GetParam(), {resets.back(), ambiguities.back()}, 13);
}

using slow_sweeps = sweeps;
RUN_ON(slow_sweeps, layouts({3}));

TEST_P(slow_sweeps, each_operation_survives_a_reset_at_every_event)
{
    sweep_each(GetParam(), resets, 1);
}

TEST_P(slow_sweeps, each_operation_survives_links_going_down)
{
    sweep_each(GetParam(), outages, 2);
}

TEST_P(slow_sweeps, each_operation_survives_stale_data_and_lost_acknowledgements)
{
    sweep_each(GetParam(), ambiguities, 1);
}

TEST_P(slow_sweeps, each_operation_survives_a_silent_lane)
{
    sweep_each(GetParam(), {{"silence on one lane", silence_one, true}}, 19);
}

TEST_P(slow_sweeps, put_am_flush_survives_a_second_failure_at_every_step_of_recovery)
{
    sweep_recovery(GetParam(), 1);
}

using slow_lone_lane_sweeps = sweeps;
RUN_ON(slow_lone_lane_sweeps, layouts({0}));

TEST_P(slow_lone_lane_sweeps, each_operation_survives_a_redial_at_every_event)
{
    sweep_each(GetParam(), {resets.back(), outages.back(), ambiguities[0], ambiguities[1]}, 1);
}
