/* Making, flushing and closing endpoints, and when they may or must fail. */
#include "model.h"

#include <cstring>

namespace sim
{
namespace
{

constexpr size_t MAX_SIDES = 16;

void on_error(plait_ep_t *ep, plait_status_t status, const char *reason, void *user)
{
    Side &side = *static_cast<Side *>(user);
    SIM_TRACE("%s fails: %s", side.name.c_str(), reason);
    SIM_CHECK(side.open() && ep == side.ep, "%s had an error after its close", side.name.c_str());
    SIM_CHECK(!side.failed, "%s failed twice", side.name.c_str());
    SIM_CHECK(side.excused, "%s failed without cause: %s (%s)", side.name.c_str(),
              plait_status_string(status), reason);
    side.failed = true;
    poll_ops(*side.node);
    for (const Op *op : side.ops) {
        SIM_CHECK(op->ended || !op->has_handle || op->canceled || op->index < side.inherited,
                  "op %u is pending in its error callback", op->id);
    }
    maybe_act_in_callback(*side.node);
}

void on_event(plait_ep_t *ep, const plait_event_t *event, void *user)
{
    Side &side = *static_cast<Side *>(user);
    SIM_TRACE("%s event %d on lane index %u: %s", side.name.c_str(), event->kind, event->lane,
              plait_status_string(event->why));
    SIM_CHECK(side.open() && ep == side.ep, "%s had an event after its close", side.name.c_str());
    side.had_lane = side.had_lane || event->kind == PLAIT_EVENT_LANE_UP;
    if (event->kind != PLAIT_EVENT_PEER_CLOSED) {
        SIM_CHECK(event->lane < event->config->lane_count, "%s has no such lane",
                  side.name.c_str());
        side.lanes_told &= ~(uint64_t{1} << event->lane);
        side.lanes_told |= uint64_t{event->kind == PLAIT_EVENT_LANE_UP} << event->lane;
    } else {
        SIM_CHECK(!side.peer_closed && (side.peer->closed || side.excused),
                  "%s was wrongly told that its peer closed", side.name.c_str());
        side.peer_closed = true;
    }
    maybe_act_in_callback(*side.node);
}

void create_with(Side &side, plait_ep_params_t params)
{
    const Plenty plenty;
    params.size = sizeof(params);
    params.on_error = on_error;
    params.on_event = on_event;
    params.user = &side;
    const plait_ep_t *borrowed = side.ep;
    const plait_status_t status = plait_ep_create(side.node->worker, &params, &side.ep);
    /* An unheld endpoint whose peer has closed or died ends by itself, and the new one starts
     * afresh. Only a flush of the worker covers what was posted on the old one. */
    if (side.ep != borrowed && (side.peer->closed || side.peer->node->gone)) {
        side.inherited = side.ops.size();
    }
    SIM_TRACE("%s is %s: %s", side.name.c_str(), params.adopt != nullptr ? "adopted" : "created",
              plait_status_string(status));
    SIM_CHECK(status == PLAIT_OK || side.excused, "%s cannot be created: %s", side.name.c_str(),
              plait_last_error());
    side.born = true;
    side.closed = status != PLAIT_OK;
    side.request = nullptr;
    side.node->called();
}

void on_request(plait_request_t *request, void *user)
{
    plait_request_info_t info{sizeof(info)};
    plait_request_query(request, &info);
    unsigned id = 0;
    SIM_CHECK(info.greeting_length == sizeof(id), "a greeting changed its length");
    memcpy(&id, info.greeting, sizeof(id));
    Side &side = *model.sides.at(id).peer;
    if (side.node != user || side.born || side.request != nullptr) {
        /* The HELLO of a broken dial may come when the listener's worker is done with its client.
         */
        const bool stale = model.faults != 0 && (side.closed || side.node->desk.running);
        SIM_CHECK(side.excused || stale, "%s was asked for twice", side.name.c_str());
        plait_request_reject(request);
        return;
    }
    side.request = request;
    if (!dice.one_in(3)) {
        create(side);
    }
}

void answer(Side &side)
{
    if (side.wanted) {
        plait_ep_params_t params{};
        params.request = side.request;
        create_with(side, params);
        return;
    }
    SIM_TRACE("%s rejects", side.name.c_str());
    side.excuse();
    side.born = side.closed = side.peer->doomed = true;
    plait_request_reject(side.request);
    side.request = nullptr;
    side.node->called();
}

Side &add_side(Node &node, const Node &other)
{
    Side &side = model.sides.emplace_back();
    side.id = static_cast<unsigned>(model.sides.size() - 1);
    side.name = node.name + ">" + other.name + "#" + std::to_string(side.id);
    side.node = &node;
    node.sides.push_back(&side);
    return side;
}

bool same_pair(const Side &a, const Side &b)
{
    return a.node == b.node && a.peer->node == b.peer->node && !a.by_listener && !b.by_listener;
}

/* Whether an operation without a handle has been applied is for the next flush to say. */
void cover(Op &flush, Side &side)
{
    const bool alone =
        std::none_of(side.node->pending.begin(), side.node->pending.end(),
                     [&](Op *op) { return op->kind == Kind::FLUSH && op != &flush; });
    for (Op *op : side.ops) {
        if (op->one_sided() && !op->has_handle && op->flush == nullptr &&
            (flush.side == nullptr || op->index >= side.inherited)) {
            op->flush = alone ? &flush : op;
        }
    }
}

/* A flush is also a fence, unless it stops early or found no memory to be posted with. */
bool fences(const Op &flush, uint64_t refusals_before)
{
    return flush.steady && world.refusals == refusals_before;
}

/* A flush may succeed over an access that has failed only if another one has that to report. */
void check_reported(const Op &flush, const Side &side)
{
    for (const Op *op : side.ops) {
        if (op->id > flush.id || !op->unwatched || !(op->forbidden || op->too_late)) {
            continue;
        }
        SIM_CHECK(std::any_of(model.ops.begin() + op->id, model.ops.end(),
                              [&](const Op &other) {
                                  const bool stopped = other.status == PLAIT_ERR_DEADLINE ||
                                                       other.status == PLAIT_ERR_CANCELED;
                                  return other.kind == Kind::FLUSH && other.node == side.node &&
                                         (other.side == nullptr || other.side == &side) &&
                                         other.status != PLAIT_OK && (!stopped || side.forced);
                              }),
                  "flush %u hid the failure of op %u", flush.id, op->id);
    }
}

void flushed(Op &flush, Side &side, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Op &op = *side.ops[i];
        if (op.one_sided() && !op.has_handle) {
            const bool applied = op.flush == &flush || !op.refusable();
            if (!op.ended) {
                end_op(op, applied ? PLAIT_OK : PLAIT_ERR_ACCESS, PLAIT_EFFECT_MAYBE);
            }
            op.effect = applied && op.status == PLAIT_OK ? PLAIT_EFFECT_DONE : op.effect;
        } else if (op.one_sided() && (op.params.flags & PLAIT_OP_NOTIFY) == 0) {
            SIM_CHECK(op.ended || op.canceled || op.raw.status != PLAIT_PENDING ||
                          op.params.callback != nullptr,
                      "flush %u overtook op %u", flush.id, op.id);
        }
    }
    check_applied(side, count);
    if ((flush.params.flags & PLAIT_OP_ONE_SIDED) == 0) {
        check_arrived(side, count, flush);
    }
}

Op &new_flush(Node &node, Side *side)
{
    Op &op = new_op(Kind::FLUSH, node, side, 0);
    op.params.flags = !model.settling && dice.one_in(4) ? PLAIT_OP_ONE_SIDED : 0;
    op.steady = op.params.timeout_ns == 0 && dice.one_in(2);
    return op;
}

} // namespace

bool Side::connected() const
{
    plait_ep_info_t info{sizeof(info)};
    return open() && !node->gone && plait_ep_query(ep, &info) == PLAIT_OK &&
           info.status == PLAIT_OK;
}

void listen(Node &node)
{
    plait_listener_params_t params{sizeof(params)};
    params.sockaddr = sockaddr_of(node.slot, 0, LISTENER_PORT);
    params.on_request = on_request;
    params.user = &node;
    plait_worker_t *worker = node.desk.running ? node.desk.worker : node.worker;
    SIM_CHECK(plait_listener_create(worker, &params, &node.listener) == PLAIT_OK, "%s",
              plait_last_error());
}

/* Only clients that have yet to be asked about may suffer. */
void reopen_listener(Node &node)
{
    if (!dice.one_in(4)) {
        return;
    }
    const Plenty plenty;
    SIM_TRACE("%s reopens its listener", node.name.c_str());
    for (Side *side : node.sides) {
        if (side->by_listener && !side->born && side->request == nullptr) {
            side->excuse();
        }
    }
    plait_listener_destroy(node.listener);
    listen(node);
}

Side &add_pair(Node &from, Node &to)
{
    Side &near = add_side(from, to);
    near.peer = &to == &from ? &near : &add_side(to, from);
    near.peer->peer = &near;
    return near;
}

void add_link(Node &from, Node &to)
{
    if (model.sides.size() >= MAX_SIDES || (to.hidden && &to != &from)) {
        return;
    }
    const bool adopted = std::any_of(from.sides.begin(), from.sides.end(), [&](const Side *side) {
        return side->peer->node == &to && (side->adopted || side->peer->adopted);
    });

    Side &near = add_pair(from, to);
    if (&to == &from) {
        near.excused = model.famine;
        create(near);
        return;
    }
    Side &far = *near.peer;
    near.by_listener = far.by_listener = !to.gone && (from.hidden || adopted || dice.one_in(3));
    far.wanted = !dice.one_in(far.by_listener ? 16 : 4);
    near.excused = far.excused = to.gone || model.famine || model.isolated == &from ||
                                 model.isolated == &to || (far.by_listener && model.listeners_dark);
    create(near);
    if (!far.by_listener && far.wanted && !to.gone && dice.one_in(2)) {
        create(far);
    }
}

/* Endpoints by address pair up in the order of their creation, so the earlier ones come first. */
void create(Side &side)
{
    plait_ep_params_t params{};
    if (side.request != nullptr) {
        answer(side);
    } else if (side.by_listener && side.id < side.peer->id) {
        const plait_sockaddr_t address = sockaddr_of(side.peer->node->slot, 0, LISTENER_PORT);
        params.sockaddr = &address;
        params.greeting = &side.id;
        params.greeting_length = sizeof(side.id);
        create_with(side, params);
    } else if (!side.by_listener) {
        params.address = side.peer->node->address.data();
        params.address_length = side.peer->node->address.size();
        for (Side *earlier : side.node->sides) {
            if (!earlier->born && earlier->id <= side.id && same_pair(*earlier, side)) {
                create_with(*earlier, params);
            }
        }
    }
}

void maybe_adopt(Side &side, plait_ep_t *ep)
{
    SIM_CHECK(!side.open() || side.ep == ep || side.excused,
              "a message for %s came on another endpoint", side.name.c_str());
    /* Adopting does not count in the order by which endpoints pair up, so it has to come last. */
    const auto &sides = side.node->sides;
    const bool last = std::none_of(sides.begin(), sides.end(), [&](const Side *other) {
        return other->id > side.id && same_pair(*other, side);
    });
    if (side.born || side.by_listener || !last || model.settling) {
        return;
    }
    if (dice.one_in(4)) {
        plait_ep_params_t params{};
        params.adopt = ep;
        side.adopted = true;
        create_with(side, params);
    } else if (!side.wanted) {
        side.adopted = true;
        side.ep = ep;
        model.borrowed = &side;
        dice.pick({send_am, send_tag, put_or_get, add_to_counter, flush_any})(*side.node);
        model.borrowed = nullptr;
    }
}

Side *open_side(Node &node)
{
    if (model.borrowed != nullptr) {
        return model.borrowed;
    }
    const size_t count = node.sides.size();
    const size_t first = dice.below(count + 1);
    for (size_t i = 0; i < count; i++) {
        Side *side = node.sides[(first + i) % count];
        if (side->open() && (!side->failed || dice.one_in(4))) {
            return side;
        }
    }
    return nullptr;
}

void connect_any(Node &node)
{
    Side *side = any_of(node.sides);
    if (side != nullptr && !side->born && (side->wanted || side->request != nullptr)) {
        create(*side);
    } else if (dice.one_in(2) || open_side(node) == nullptr) {
        Node &to = model.nodes[dice.below(model.nodes.size())];
        if (&to != &node || dice.one_in(4)) {
            add_link(node, to);
        }
    }
}

void fence_any(Node &node)
{
    const bool all = dice.one_in(8);
    Side *chosen = open_side(node);
    const Plenty plenty;
    if (chosen == nullptr) {
        return;
    }
    SIM_TRACE("%s fences", all ? node.name.c_str() : chosen->name.c_str());
    const plait_status_t status =
        all ? plait_worker_fence(node.worker) : plait_ep_fence(chosen->ep);
    SIM_CHECK(status == PLAIT_OK || chosen->excused, "a fence failed: %s", plait_last_error());
    for (Side *side : node.sides) {
        if (side == chosen || (all && side->open())) {
            side->fenced = side->ops.size();
        }
    }
}

void flush(Side &side)
{
    Op &op = new_flush(*side.node, &side);
    cover(op, side);
    op.on_end = [&op] {
        if (op.status == PLAIT_OK) {
            check_reported(op, *op.side);
            flushed(op, *op.side, op.index);
        }
    };
    const uint64_t refusals = world.refusals;
    const plait_status_t status = plait_ep_flush(side.ep, &op.params, &op.raw);
    side.fenced = fences(op, refusals) ? side.ops.size() : side.fenced;
    posted(op, status);
}

void flush_any(Node &node)
{
    if (Side *side = open_side(node)) {
        flush(*side);
    }
}

void flush_worker(Node &node)
{
    Op &op = new_flush(node, nullptr);
    std::vector<std::pair<Side *, size_t>> covered;
    for (Side *side : node.sides) {
        if (!side->closed) {
            cover(op, *side);
            covered.emplace_back(side, side->ops.size());
        }
    }
    op.on_end = [&op, covered] {
        for (const Side *side : op.node->sides) {
            if (op.status == PLAIT_OK) {
                check_reported(op, *side);
            }
        }
        for (const auto &[side, count] : covered) {
            if (op.status == PLAIT_OK && !side->excused) {
                flushed(op, *side, count);
            }
        }
    };
    const uint64_t refusals = world.refusals;
    const plait_status_t status = plait_worker_flush(node.worker, &op.params, &op.raw);
    for (const auto &[side, count] : covered) {
        side->fenced = fences(op, refusals) ? count : side->fenced;
    }
    posted(op, status);
}

void close(Side &side, bool force)
{
    Op &op = new_op(Kind::CLOSE, *side.node, &side, 0);
    op.params.flags = force ? PLAIT_OP_FORCE : 0;
    if (force && !side.excused && side.connected() && side.peer->connected()) {
        side.peer->doomed = side.peer->cut_off = true;
    }
    if (force || op.params.timeout_ns != 0) {
        side.forced = true;
        side.excuse();
    }

    side.closed = true;
    /* With nothing to deliver, an endpoint that has not connected just vanishes. */
    op.on_end = [&side] {
        if (!side.had_lane && std::none_of(side.ops.begin(), side.ops.end(), [](const Op *sent) {
                return sent->kind <= Kind::STREAM_SEND && sent->effect == PLAIT_EFFECT_DONE;
            })) {
            side.excuse();
        }
    };
    const plait_status_t status = plait_ep_close(side.ep, &op.params, &op.raw);
    SIM_CHECK(!force || status == PLAIT_OK, "a forced close was not done at once");
    posted(op, status);
}

void close_any(Node &node)
{
    Side *side = open_side(node);
    if (side != nullptr && (side->failed || dice.one_in(2))) {
        close(*side, dice.one_in(4));
    }
}

} // namespace sim
