/* One run: a cluster drawn from the seed, and episodes of work and faults. */
#include "model.h"

namespace sim
{
namespace
{

constexpr size_t MAX_NODES = 6;

using Action = void (*)(Node &);

/* How long faults last decides what the guarantees promise. */
enum class Weather {
    CALM,
    SQUALL,    /* anything, for less than half the peer timeout */
    SIEGE,     /* anything, for longer than the peer timeout, on all rails but one */
    ISOLATION, /* one worker hears nothing for longer than the peer timeout */
    NARROWS    /* one worker's rails pass only small packets, for as long as it takes */
};

struct Episode {
    Weather weather = Weather::CALM;
    Time end = 0;
    Time faults_end = 0; /* of those that come at random */
    unsigned spared_rail = RING + 1;
    unsigned ambushes = 0; /* strikes on lanes that have just been active */
    unsigned ambush_odds = 0;
};

struct Scenario {
    unsigned slots = 0;
    unsigned kill_odds = 0;
    Node *current[MAX_SLOTS] = {};
    Episode episode;

    void run();
    void draw_cluster();

    Node &any_node() { return *current[dice.below(slots)]; }
    void restart(Node &node);

    Time fault_end() const;
    void strike(Lane &lane);
    void fault();
    void isolate(Node &node);
    void narrow(Node &node);
    void run_episode();
};

/* Each run leaves out some kinds of action and stresses others, which reaches further than giving
 * every run the same mixture. */
void draw_actions()
{
    static const std::pair<Action, unsigned> weights[] = {
        {send_tag, 8},   {receive_tag, 6},  {claim_tag, 2},       {retract_any, 1},
        {send_am, 6},    {take_kept, 2},    {send_stream, 3},     {receive_stream, 3},
        {put_or_get, 8}, {update_slot, 3},  {add_to_counter, 4},  {fence_any, 2},
        {flush_any, 3},  {flush_worker, 1}, {cancel_any, 3},      {remap_any, 1},
        {close_any, 1},  {flood, 1},        {reopen_listener, 1}, {uncover_any, 1}};
    model.actions = {connect_any, connect_any, send_am};
    for (const auto &[action, weight] : weights) {
        model.actions.insert(model.actions.end(), size_t{weight} * dice.pick({0U, 1U, 1U, 2U}),
                             action);
    }
    model.scale = dice.one_in(24) ? dice.pick<size_t>({60000, 60000, 60000, 400000})
                                  : dice.pick<size_t>({64, 600, 600, 3000, 3000, 20000});
    model.famine = dice.one_in(16);
    model.stop_odds = dice.pick({0U, 0U, 30U, 6U});
}

/* Whether its worker has got to the same peer in the same way before. A listener that only refers
 * its clients says nothing of the paths to the worker that accepts. */
bool was_reached(const Side &side)
{
    const auto &sides = side.node->sides;
    return std::any_of(sides.begin(), sides.end(), [&](const Side *other) {
        const bool dialled = other->by_listener
                                 ? other->id < other->peer->id && !other->peer->node->desk.running
                                 : !other->adopted;
        return other->had_lane && dialled && other->by_listener == side.by_listener &&
               other->peer->node == side.peer->node;
    });
}

/* A peer that was never reached, and to which there is no route, is not waited for. */
void excuse_first_contact(Process &process, unsigned slot)
{
    for (Side &side : model.sides) {
        if (side.node == &process && side.peer->node->slot == slot && !side.had_lane &&
            !was_reached(side)) {
            side.excuse();
        }
    }
}

/* Nothing tells a busy peer whose connections keep being reset from a proxy for a dead one. But the
 * time for which a connection stood unanswered is no cause. */
void excuse_dropped_dials(const Lane &lane)
{
    if (lane.failure != PLAIT_ERR_RESET || !lane.connected || lane.has_input()) {
        return;
    }
    for (Side &side : model.sides) {
        const bool dials =
            side.born && (side.by_listener || !side.ops.empty() || !side.peer->ops.empty());
        if (side.node == lane.process && side.peer->node->slot == lane.peer->process->slot &&
            dials && !side.had_lane) {
            const Time most = (lane.has_delivered ? 2300 : 300) * PLAIT_MS;

            side.dropping += side.drops++ == 0 ? 0 : std::min(world.now - side.last_drop, most);
            side.last_drop = world.now;
            if (side.drops >= 4 && side.dropping >= world.peer_timeout * 3 / 4) {
                side.excuse();
            }
        }
    }
}

void Scenario::draw_cluster()
{
    draw_actions();
    world.peer_timeout = dice.pick({2 * PLAIT_SECOND, 2 * PLAIT_SECOND, 10 * PLAIT_SECOND});
    network.rails = 1 + dice.below(MAX_RAILS);
    network.rings = dice.one_in(2);
    network.rings_can_read = !dice.one_in(3);
    network.loopback = dice.one_in(3);
    network.rdma = dice.one_in(3);
    network.refusal_odds = dice.pick({0U, 0U, 4U});
    network.on_read = check_lent;
    network.on_write = check_written;
    network.on_break = [] { model.faults++; };
    if (network.rdma && dice.one_in(3)) {
        model.scale = std::max<size_t>(model.scale, 60000);
    }
    network.window = model.scale / 16 + dice.pick<size_t>({300, 4000, 20000, 200000});
    if (dice.one_in(3)) {
        network.on_no_route = excuse_first_contact;
    }
    network.on_activity = [this](Lane &lane) {
        excuse_dropped_dials(lane);
        if (episode.ambushes != 0 && dice.one_in(episode.ambush_odds)) {
            episode.ambushes--;
            world.after(dice.spread(network.latency[lane.rail]), [this, &lane] { strike(lane); });
        }
    };
    network.cut_odds = dice.pick({0U, 8U, 2U});
    for (Time &latency : network.latency) {
        latency = 10 * PLAIT_US + dice.spread(5 * PLAIT_MS);
    }
    slots = 2 + dice.below(MAX_SLOTS - 1);
    model.nat = dice.one_in(8);
    network.broken_cm = dice.one_in(4);
    kill_odds = dice.pick({0U, 0U, 8U});
    for (unsigned slot = 0; slot < slots; slot++) {
        Process like;
        like.name = static_cast<char>('A' + slot);
        like.slot = slot;
        like.hidden = slot == 1 && model.nat;
        like.host = slot != 0 && (like.hidden || !dice.one_in(3)) ? slot : 0;
        like.port = 1;
        current[slot] = &start(like);
    }
    SIM_TRACE("%u workers, %u rails, payloads to %zu, window %zu, peer timeout %lu s", slots,
              network.rails, model.scale, network.window, world.peer_timeout / PLAIT_SECOND);
    add_link(*current[1], *current[0]);
}

void Scenario::restart(Node &node)
{
    if (node.gone) {
        Process like = node;
        like.name += "'";
        like.port = static_cast<uint8_t>(node.port + dice.below(2U));
        current[node.slot] = &start(like);
    } else if (dice.one_in(3)) {
        destroy(node);
    } else {
        kill(node);
    }
}

Lane *any_live_lane()
{
    std::vector<Lane *> live;
    for (const auto &lane : network.lanes) {
        if (!lane->closed && lane->failure == PLAIT_OK) {
            live.push_back(lane.get());
        }
    }
    return any_of(live);
}

void hold(Lane &lane, Time until)
{
    /* Memory has no outages, but a process may stall while it writes there. */
    until = lane.rail == RING ? std::min(until, world.now + world.peer_timeout / 8) : until;
    SIM_TRACE("FAULT lane %u is held until %.6f", lane.id, seconds(until));
    lane.held_until = std::max(lane.held_until, until);
    /* Loopback is a host's only path, and a first dial cannot tell a lost answer from a busy peer.
     */
    for (Side &side : model.sides) {
        if (lane.rail == LOOPBACK && until > world.now + world.peer_timeout / 2 &&
            side.node->slot == lane.process->slot && side.peer->node->host == side.node->host &&
            !side.peer->had_lane) {
            side.excuse();
        }
    }
    world.after(until - world.now, [&lane] {
        if (lane.peer != nullptr) {
            lane.peer->process->nudge();
        }
    });
}

void make_busy(Node &node)
{
    const Time most = node.hidden ? world.peer_timeout / 8 : 2 * world.peer_timeout;
    const Time duration = dice.one_in(4) ? most : dice.spread(most);
    node.busy_until = std::max(node.busy_until, world.now + duration);
    SIM_TRACE("FAULT %s is busy until %.6f", node.name.c_str(), seconds(node.busy_until));
    /* A listener does not probe a client that its own worker has not accepted. */
    for (Side *side : node.sides) {
        const bool unknown =
            !side->peer->born || (side->peer->node->desk.running && !side->had_lane);
        if (side->by_listener && unknown && duration > world.peer_timeout / 4) {
            side->excuse();
        }
    }
}

Time Scenario::fault_end() const
{
    const Time left = episode.faults_end - world.now;
    return world.now + (dice.one_in(2) ? left : dice.spread(left));
}

/* Holds back either direction, resets the lane, or both. */
void Scenario::strike(Lane &lane)
{
    if (world.now >= episode.faults_end || lane.closed) {
        return;
    }
    model.faults++;
    const unsigned roll = dice.below(4U);
    if (roll < 2 && lane.rail != episode.spared_rail) {
        Lane &source = lane.connected && dice.one_in(2) ? *lane.peer : lane;
        hold(source, fault_end());
    }
    if (roll > 0) {
        SIM_TRACE("FAULT lane %u is reset", lane.id);
        lane.reset();
    }
}

void Scenario::fault()
{
    if (world.now >= episode.faults_end) {
        return;
    }
    Node &node = any_node();
    const unsigned other = (node.slot + 1 + dice.below(slots - 1)) % slots;
    const unsigned rail = dice.below(network.rails);
    Lane *lane = any_live_lane();
    const unsigned roll = dice.below(8U);
    if (dice.one_in(kill_odds) && model.nodes.size() < MAX_NODES && model.isolated == nullptr) {
        restart(node);
    } else if (roll < 4 && lane != nullptr) {
        strike(*lane);
    } else if (roll < 7 && rail != episode.spared_rail) {
        const Time until = fault_end();
        model.faults++;
        network.darken(node.slot, other, rail, until);
        if (dice.one_in(2)) {
            network.darken(other, node.slot, rail, until);
        }
    } else if (roll == 7 && model.isolated == nullptr) {
        model.faults++;
        make_busy(node);
    }
}

void Scenario::isolate(Node &node)
{
    model.isolated = &node;
    model.faults++;
    episode.faults_end = world.now + world.peer_timeout / 2;
    for (unsigned other = 0; other < slots; other++) {
        for (unsigned rail = 0; rail < network.rails && other != node.slot; rail++) {
            network.darken(node.slot, other, rail, episode.end);
            network.darken(other, node.slot, rail, episode.end);
        }
    }
    for (Side *side : node.sides) {
        side->excuse();
        for (Side *end : {side, side->peer}) {
            end->doomed = end->doomed || (side->peer->node->host != node.host &&
                                          end->node->busy_until <= world.now && end->connected());
        }
    }
}

void Scenario::narrow(Node &node)
{
    network.narrows = {node.slot, dice.pick<size_t>({260, 1200, 1200}), 0};
    SIM_TRACE("FAULT the rails of %s pass only %zu bytes", node.name.c_str(), network.narrows.most);
    model.isolated = &node;
    model.faults++;
    episode.faults_end = 0;
    for (Side *side : node.sides) {
        side->excuse();
    }
}

/* With nothing new posted, all that was too large must soon have failed. A handshake's silence
 * takes a second each time, and is given four tries. */
void outlast_narrows()
{
    model.settling = true;
    world.run_for(3 * world.peer_timeout + 6 * PLAIT_SECOND);
    SIM_CHECK(world.now - network.narrows.lost_at > world.peer_timeout / 2,
              "lanes go on dialling a path that delivers nothing");
    model.settling = false;
    network.narrows = {};
}

void Scenario::run_episode()
{
    const Time timeout = world.peer_timeout;

    episode.weather = dice.pick({Weather::CALM, Weather::SQUALL, Weather::SQUALL, Weather::SQUALL,
                                 Weather::SQUALL, Weather::SQUALL, Weather::SIEGE,
                                 Weather::ISOLATION, Weather::NARROWS});
    const bool lasting = episode.weather >= Weather::SIEGE;
    episode.end = world.now + (lasting          ? 2 * timeout
                               : dice.one_in(4) ? timeout / 2
                                                : 10 * PLAIT_MS + dice.spread(timeout / 2));
    episode.faults_end = episode.weather == Weather::CALM ? 0 : episode.end;
    episode.spared_rail = RING + 1;
    SIM_TRACE("EPISODE of weather %d", static_cast<int>(episode.weather));
    if (episode.weather == Weather::SIEGE) {
        episode.spared_rail = model.nat || network.hotplug ? 0 : dice.below(network.rails);
        model.listeners_dark = episode.spared_rail != 0;
        for (Side &side : model.sides) {
            if (model.listeners_dark && side.by_listener && !side.connected()) {
                side.excuse();
            }
        }
    } else if (episode.weather == Weather::ISOLATION) {
        isolate(any_node());
    } else if (episode.weather == Weather::NARROWS) {
        narrow(any_node());
    }

    world.famine_odds = model.famine ? dice.pick({4U, 20U, 60U}) : 0;
    episode.ambushes = dice.below(8U);
    episode.ambush_odds = dice.pick({3U, 10U, 40U});
    const unsigned fault_odds = dice.pick({3U, 8U, 30U});
    const unsigned change_odds = network.hotplug ? dice.pick({1U, 4U, 20U}) : 0;
    const Time pace = dice.pick({PLAIT_MS, 20 * PLAIT_MS, timeout / 8});
    for (uint64_t left = 4 + dice.below(70U); left != 0; left--) {
        Node &node = any_node();
        if (!node.gone && node.busy_until <= world.now) {
            model.act(node);
            poll_ops(node);
            if (episode.weather == Weather::CALM && model.faults == 0 && dice.one_in(12)) {
                stall(node);
            }
        }
        if (dice.one_in(2)) {
            world.run_for(PLAIT_US * dice.spread(pace / PLAIT_US));
        }
        if (network.hotplug && dice.one_in(change_odds) && !node.gone) {
            change_devices(node);
        }
        if (dice.one_in(fault_odds)) {
            fault();
        }
    }
    world.famine_odds = 0;
    if (episode.weather == Weather::NARROWS) {
        outlast_narrows();
        episode.end = world.now;
    }
    /* Long enough after an outage for redials to succeed, so that the next one counts afresh. */
    if (episode.weather != Weather::CALM) {
        world.run_for(std::max(episode.end, world.now) - world.now + timeout * 3 / 2);
    }
    model.isolated = nullptr;
    model.listeners_dark = false;
}

void Scenario::run()
{
    draw_cluster();
    for (unsigned left = 1 + dice.below(3U); left != 0; left--) {
        run_episode();
    }
    wind_down(any_node());
    check_outcome();
}

} // namespace

void begin_run(uint64_t seed, bool tracing)
{
    world = World();
    network = Network();
    model = Model();
    dice.state = Dice{seed}.next();
    world.tracing = tracing;
    /* With the simulated time in place of the real one, a seed always gives the same trace. */
    plait_log_set_callback(
        [](const plait_log_entry_t *entry, void *) { trace("plait: %s", entry->message); },
        nullptr);
}

std::string run_seed(uint64_t seed, bool tracing, Totals &totals)
{
    begin_run(seed, tracing);
    model.fickle = seed % 7 == 3;
    model.keyed = seed % 3 == 2;
    model.encrypted = seed % 4 == 1;
    network.hotplug = seed % 5 == 1;
    try {
        if (seed % 11 == 4) {
            totals.longest_pause = std::max(totals.longest_pause, run_cable_trouble());
        } else {
            Scenario().run();
        }
    } catch (const Violation &violation) {
        world.famine_odds = 0;
        return violation.what;
    }
    totals.faults += model.faults;
    totals.moved += network.moved;
    totals.replays += model.replays;
    for (const Side &side : model.sides) {
        totals.failed_endpoints += side.failed ? 1U : 0U;
    }
    totals.operations += model.ops.size();
    totals.fingerprint = Dice{totals.fingerprint ^ dice.state ^ world.now}.next();
    return {};
}

} // namespace sim
