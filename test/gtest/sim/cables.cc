/* A run with one trouble and default settings, in which the pause and the cost are checked too. */
#include "model.h"

namespace sim
{
namespace
{

constexpr Time LONGEST_PAUSE = 30 * PLAIT_MS;
constexpr Time LONGEST_PAUSE_OF_DEVICES = 400 * PLAIT_MS;

enum class Trouble {
    PULLED_CABLE,
    LOOSE_CABLE, /* it is back before its lane closes, and then delivers what that held */
    BUSY_PEER,
    DELAY,
    LOSS,
    LOW_RATE
};

plait_ep_info_t info_of(const Side &side)
{
    plait_ep_info_t info{sizeof(info)};
    plait_ep_query(side.ep, &info);
    return info;
}

plait_counters_t counters_of(const Side &side)
{
    plait_counters_t sum{};
    plait_counters_t one{};
    for (unsigned lane = 0; plait_ep_counters(side.ep, lane, &one) == PLAIT_OK; lane++) {
        sum.replays += one.replays;
        sum.failovers += one.failovers;
    }
    return sum;
}

Side &connect_two_hosts()
{
    start_on_host(0);
    start_on_host(1);
    Side &side = add_pair(model.nodes[0], model.nodes[1]);
    create(side);
    create(*side.peer);
    while (side.ops.empty()) {
        send_am(*side.node);
    }
    world.run_for(3 * PLAIT_SECOND);
    for (const Side *end : {&side, side.peer}) {
        SIM_CHECK(__builtin_popcountll(info_of(*end).live_lanes) >= 2, "%s has no lane to spare",
                  end->name.c_str());
    }
    return side;
}

void post_some(bool from_both)
{
    for (uint64_t left = dice.spread(32); left != 0; left--) {
        Node &node = model.nodes[from_both ? dice.below(2U) : 0];
        dice.pick({send_tag, send_am, send_stream, put_or_get, put_or_get, update_slot,
                   add_to_counter, fence_any, flush_any})(node);
        poll_ops(node);
        world.run_for(dice.spread(200 * PLAIT_US));
    }
}

size_t count_unfinished()
{
    return static_cast<size_t>(std::count_if(model.ops.begin(), model.ops.end(), [](const Op &op) {
        return (op.has_handle && !op.ended) || message_owed(op);
    }));
}

/* Takes all that comes until nothing is left. Returns the longest time in which nothing ended. */
Time finish_all(Side &side, Time tick, bool may_doubt)
{
    Time last = world.now;
    Time longest = 0;

    flush(side);
    for (size_t left = count_unfinished(); left != 0; left = count_unfinished()) {
        world.run_for(tick);
        for (Side *end : {&side, side.peer}) {
            SIM_CHECK(may_doubt || info_of(*end).suspect_lanes == 0, "%s doubts a healthy lane",
                      end->name.c_str());
            if (end->node->busy_until <= world.now) {
                drain_stream(*end);
                drain_messages(*end->node);
                poll_ops(*end->node);
            }
        }
        longest = std::max(longest, world.now - last);
        last = count_unfinished() != left ? world.now : last;
        SIM_CHECK(longest < 8 * world.peer_timeout, "an operation never ends");
    }
    return longest;
}

/* Either way, or both. */
void darken_a_rail(Time duration)
{
    const unsigned rail = dice.below(2U);
    const unsigned from = dice.below(2U);

    network.darken(from, 1 - from, rail, world.now + duration);
    if (dice.one_in(2)) {
        network.darken(1 - from, from, rail, world.now + duration);
    }
}

void draw_network(Trouble trouble)
{
    world.peer_timeout = 10 * PLAIT_SECOND;
    world.attentive = true;
    model.defaults = true;
    model.scale = dice.pick<size_t>({64, 3000, 20000, 60000});
    model.actions = {[](Node &) {}};
    model.faults = 1;
    model.fickle = false; /* an unmap can cost a lane */
    network.hotplug = false;
    network.rdma = trouble < Trouble::LOSS && dice.one_in(3);
    network.steady_work = true;
    network.on_read = check_lent;
    network.on_write = check_written;
    network.on_break = [] {};
    model.all_can_move = !network.rdma || model.scale <= 3000;
    network.rails = 2 + dice.below(MAX_RAILS - 1);
    network.window = model.scale / 16 + dice.pick<size_t>({300, 300, 4000, 200000});
    network.cut_odds = dice.pick({0U, 8U});
    network.ack_delay = dice.pick<Time>({0, 40 * PLAIT_MS, 40 * PLAIT_MS});
    network.on_activity = [](Lane &) {};
    for (Time &latency : network.latency) {
        latency = 10 * PLAIT_US + dice.spread(200 * PLAIT_US);
    }
    /* Every rail, or only one. */
    for (unsigned rail = dice.below(2U); trouble == Trouble::DELAY && rail < network.rails;
         rail++) {
        network.latency[rail] = 50 * PLAIT_MS;
    }
}

} // namespace

Time run_cable_trouble()
{
    const Trouble trouble = dice.pick(
        {Trouble::PULLED_CABLE, Trouble::PULLED_CABLE, Trouble::LOOSE_CABLE, Trouble::LOOSE_CABLE,
         Trouble::BUSY_PEER, Trouble::DELAY, Trouble::LOSS, Trouble::LOW_RATE});
    const bool cut = trouble <= Trouble::LOOSE_CABLE;
    const bool may_doubt = cut || trouble == Trouble::LOSS;

    draw_network(trouble);
    const bool may_close = trouble == Trouble::PULLED_CABLE || (cut && !model.all_can_move);
    Side &side = connect_two_hosts();
    const uint64_t replays = counters_of(side).replays + counters_of(*side.peer).replays;

    post_some(true);
    SIM_TRACE("FAULT cable trouble %d", static_cast<int>(trouble));
    if (cut) {
        darken_a_rail(trouble == Trouble::PULLED_CABLE
                          ? 2 * PLAIT_SECOND
                          : dice.below(dice.pick({20U, 500U})) * PLAIT_MS);
    } else if (trouble == Trouble::BUSY_PEER) {
        side.peer->node->busy_until = world.now + dice.spread(2 * PLAIT_SECOND);
    }
    network.loss_odds = trouble == Trouble::LOSS ? dice.pick({100U, 10U}) : 0;
    network.packet_time = trouble == Trouble::LOW_RATE ? 1200 * PLAIT_US : 0;
    post_some(trouble != Trouble::BUSY_PEER);

    const Time pause = finish_all(side, cut ? PLAIT_MS / 2 : 5 * PLAIT_MS, may_doubt);

    SIM_CHECK(!cut || pause <= (model.all_can_move ? LONGEST_PAUSE : LONGEST_PAUSE_OF_DEVICES),
              "a silent rail paused traffic for %.3f s", seconds(pause));
    world.run_for(5 * PLAIT_SECOND);
    for (const Side *end : {&side, side.peer}) {
        SIM_CHECK(may_close || counters_of(*end).failovers == 0,
                  "%s closed a lane that was only late", end->name.c_str());
        SIM_CHECK(info_of(*end).suspect_lanes == 0, "%s still doubts a lane", end->name.c_str());
    }
    SIM_CHECK(may_doubt || counters_of(side).replays + counters_of(*side.peer).replays == replays,
              "records were repeated, though nothing was lost");
    wind_down(model.nodes[dice.below(2U)]);
    check_outcome();
    return cut && model.all_can_move ? pause : 0;
}

} // namespace sim
