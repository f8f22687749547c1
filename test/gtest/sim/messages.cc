/* Tagged and active messages: each arrives once, whole, and in the order sent. */
#include "model.h"

#include <cstring>
#include <map>

namespace sim
{
namespace
{

/* A tag holds its operation's id, a class that receives select by, and its endpoint. */
constexpr uint64_t ID_BITS = 0xffff;
constexpr uint64_t CLASS_BITS = 0x10000;
constexpr unsigned SIDE_SHIFT = 24;

constexpr size_t ALLOWANCE = 64 << 10;
constexpr size_t LEAST_BOOKKEEPING = 288; /* the letter of a waiting message, without its bytes */
constexpr unsigned DELUGE = 300;          /* more letters than an allowance holds */

bool matches(const Op &receive, const Op &send)
{
    return send.kind == Kind::TAG_SEND && ((receive.tag ^ send.tag) & receive.mask) == 0 &&
           send.side->peer->node == receive.node &&
           (receive.source == nullptr || receive.source == send.side->peer);
}

Op *sender_of(uint64_t tag)
{
    const uint64_t id = tag & ID_BITS;
    const bool known =
        id < model.ops.size() && model.ops[id].kind == Kind::TAG_SEND && model.ops[id].tag == tag;
    return known ? &model.ops[id] : nullptr;
}

bool probe(const Op &send)
{
    uint64_t tag = 0;
    size_t length = 0;
    return plait_tag_probe(send.side->peer->node->worker, send.tag, PLAIT_TAG_EXACT, &tag, &length);
}

/* A pending receive may have matched without having said so. */
bool matched(const Op &send)
{
    const auto &pending = send.side->peer->node->pending;
    return send.arrived || std::any_of(pending.begin(), pending.end(), [&](const Op *op) {
               return op->kind == Kind::RECEIVE && op->partner == nullptr && matches(*op, send);
           });
}

bool has_arrived(const Op &send)
{
    return matched(send) || (send.kind == Kind::TAG_SEND && probe(send));
}

bool surely_sent(const Op &op)
{
    return op.kind <= Kind::AM_SEND && (op.ended ? op.status == PLAIT_OK : !op.may_stop());
}

void arrive(Op &send, const Node &node)
{
    SIM_CHECK(send.side->peer->node == &node, "op %u reached the wrong worker", send.id);
    SIM_CHECK(!send.arrived, "op %u arrived twice", send.id);
    send.arrived = true;
}

void check_fence(const Op &send)
{
    check_applied(*send.side, send.fenced);
}

void check_payload(const Op &send, const void *data, size_t length)
{
    SIM_CHECK(length == 0 || memcmp(data, send.content.data(), length) == 0,
              "op %u arrived with other bytes", send.id);
}

void received(Op &op)
{
    const bool stored = op.status == PLAIT_OK || op.status == PLAIT_ERR_TRUNCATED;
    if (op.partner == nullptr) {
        Op *send = sender_of(op.raw.tag);
        SIM_CHECK(send != nullptr || op.effect == PLAIT_EFFECT_NONE ||
                      op.status == PLAIT_ERR_NO_MEMORY,
                  "op %u got an unsent tag", op.id);
        if (send == nullptr || (op.effect == PLAIT_EFFECT_NONE &&
                                op.status != PLAIT_ERR_WITHDRAWN && !send->side->excused)) {
            SIM_CHECK(all_scribble(op.buffer.data(), op.length), "op %u wrote without effect",
                      op.id);
            return;
        }
        SIM_CHECK(matches(op, *send), "op %u does not match op %u", op.id, send->id);
        arrive(*send, *op.node);
        op.partner = send;
        send->partner = &op;
    }
    const Op &send = *op.partner;
    op.side = send.side->peer;
    if (stored) {
        SIM_CHECK(op.moved == std::min(op.length, send.length) &&
                      (op.status == PLAIT_OK) == (send.length <= op.length),
                  "op %u stored %zu of the %zu bytes of op %u", op.id, op.moved, send.length,
                  send.id);
        check_payload(send, op.buffer.data(), op.moved);
        SIM_CHECK(all_scribble(op.buffer.data() + op.moved, op.length - op.moved),
                  "op %u wrote past its message", op.id);
        check_fence(send);
    }
}

Op &new_receive(Node &node, size_t length)
{
    Op &op =
        new_op(Kind::RECEIVE, node, nullptr, dice.one_in(12) ? dice.below(length + 1) : length);
    choose_layout(op, true);
    op.on_end = [&op] { received(op); };
    return op;
}

void receive_message(Node &node, plait_message_t *message, Op &send)
{
    Op &op = new_receive(node, send.length);
    op.partner = &send;
    send.partner = &op;
    SIM_TRACE("op %u takes op %u", op.id, send.id);
    posted(op, plait_message_recv(message, op.data(), op.count(), &op.params, &op.raw));
}

void choose_pattern(Op &op)
{
    const Op &target = model.ops[op.id - std::min(op.id, dice.below(8U))];
    op.tag = target.kind == Kind::TAG_SEND ? target.tag : dice.next() & CLASS_BITS;
    op.mask = target.kind == Kind::TAG_SEND
                  ? dice.pick({PLAIT_TAG_EXACT, ~ID_BITS, ~(ID_BITS | CLASS_BITS)})
                  : dice.pick({uint64_t{0}, CLASS_BITS});
    op.node->receives.push_back(&op);
}

void claim(Node &node, bool anything)
{
    Op &op = new_op(Kind::RECEIVE, node, nullptr, 0);
    drop_handle(op);
    choose_pattern(op);
    op.mask = anything ? 0 : op.mask;
    plait_message_t *message = plait_tag_claim(node.worker, op.tag, op.mask);
    end_op(op, PLAIT_OK, message != nullptr ? PLAIT_EFFECT_DONE : PLAIT_EFFECT_NONE);
    if (message == nullptr) {
        return;
    }
    Op *send = sender_of(message->tag);
    SIM_CHECK(send != nullptr && matches(op, *send) && message->length == send->length,
              "op %u claimed a message that was not sent", op.id);
    SIM_TRACE("op %u claims op %u", op.id, send->id);
    arrive(*send, node);
    op.partner = send;
    node.kept.push_back({message, send});
}

Op &sender_of(const plait_message_t &message, Node &node)
{
    unsigned id = UINT32_MAX;
    memcpy(&id, message.header, std::min(sizeof(id), message.header_length));
    SIM_CHECK(id < model.ops.size(), "a header that was not sent");
    Op &send = model.ops[id];
    SIM_TRACE("%s handles op %u", node.name.c_str(), id);
    Bytes header(send.header.size());
    Dice{id}.fill(header.data(), header.size());
    SIM_CHECK(message.header_length == header.size() &&
                  memcmp(static_cast<const uint8_t *>(message.header) + sizeof(id),
                         header.data() + sizeof(id), header.size() - sizeof(id)) == 0,
              "op %u arrived with another header", id);
    arrive(send, node);
    return send;
}

void on_message(plait_message_t *message, void *user)
{
    Node &node = *static_cast<Node *>(user);
    Op &send = sender_of(*message, node);
    Side &side = *send.side;
    SIM_CHECK(send.kind == Kind::AM_SEND && message->length == send.length, "op %u changed",
              send.id);
    SIM_CHECK(send.index >= side.last_handled, "op %u was overtaken", send.id);
    side.last_handled = send.index + 1;
    check_arrived(side, send.index, send);
    check_fence(send);
    if (message->data != nullptr) {
        check_payload(send, message->data, send.length);
    }
    maybe_adopt(*side.peer, message->ep);
    if (dice.one_in(4)) {
        const Plenty plenty;
        node.kept.push_back({plait_message_keep(message), &send});
    } else if (message->data == nullptr ? !dice.one_in(8) : dice.one_in(8)) {
        receive_message(node, message, send);
    }
    maybe_act_in_callback(node);
}

void on_notice(plait_message_t *message, void *user)
{
    check_applied(sender_of(*message, *static_cast<Node *>(user)));
}

Op *new_send(Kind kind, Node &node, uint32_t flags)
{
    Side *side = open_side(node);
    if (side == nullptr) {
        return nullptr;
    }
    Op &op = new_op(kind, node, side, payload_length());
    op.fenced = side->fenced;
    op.params.flags = flags;
    choose_layout(op, true);
    if (flags == 0 && dice.one_in(8)) {
        drop_handle(op);
    }
    return &op;
}

/* What came through a session that ended before its endpoint was made did not come through that
 * endpoint. And a close cancels at once, though the callback may come later. */
bool may_miss(const Op &receive)
{
    return receive.source != nullptr &&
           (receive.source->excused ||
            (receive.source->closed && receive.status == PLAIT_ERR_CANCELED));
}

void check_order(const Op &receive)
{
    const Op &send = *receive.partner;
    for (const Op *earlier : receive.node->receives) {
        if (earlier == &receive) {
            break;
        }
        SIM_CHECK(earlier->partner != nullptr || earlier->params.timeout_ns != 0 ||
                      may_miss(*earlier) || earlier->ended_order < receive.ended_order ||
                      !matches(*earlier, send),
                  "op %u passed receive %u for receive %u", send.id, earlier->id, receive.id);
    }
    const auto &receives = receive.node->receives;
    const auto last = std::find(receives.begin(), receives.end(), &receive);
    for (size_t i = 0; i < send.index; i++) {
        const Op *earlier = send.side->ops[i];
        const bool due = earlier->arrived || (surely_sent(*earlier) && !send.side->excused);
        SIM_CHECK(!due || may_miss(receive) || !matches(receive, *earlier) ||
                      std::any_of(receives.begin(), last,
                                  [=](const Op *op) { return op->partner == earlier; }),
                  "op %u overtook op %u at receive %u", send.id, earlier->id, receive.id);
    }
}

bool stopped(const Op *op)
{
    return op != nullptr && (op->may_stop() || op->side->excused);
}

} // namespace

void set_handlers(Node &node)
{
    plait_am_set_handler(node.worker, AM_ID, on_message, &node);
    plait_am_set_handler(node.worker, NOTICE_ID, on_notice, &node);
}

void post_tag(Op &op)
{
    op.tag = uint64_t{op.side->id + 1} << SIDE_SHIFT | (dice.next() & CLASS_BITS) | op.id;
    op.on_end = [&op] {
        SIM_CHECK(op.status != PLAIT_OK || (op.params.flags & PLAIT_OP_SYNC) == 0 ||
                      op.side->excused || matched(op),
                  "op %u is synchronous, and completed unmatched", op.id);
    };
    posted(op, plait_tag_send(op.side->ep, op.data(), op.count(), op.tag, &op.params, op.handle()));
}

void send_tag(Node &node)
{
    Op *op = new_send(Kind::TAG_SEND, node,
                      dice.pick<uint32_t>({0, 0, 0, 0, PLAIT_OP_SYNC, PLAIT_OP_RENDEZVOUS}));
    if (op != nullptr) {
        post_tag(*op);
    }
}

void send_am(Node &node)
{
    Op *op = new_send(Kind::AM_SEND, node,
                      dice.pick<uint32_t>({0, 0, 0, 0, PLAIT_OP_EAGER, PLAIT_OP_RENDEZVOUS}));
    if (op != nullptr) {
        add_header(*op);
        posted(*op, plait_am_send(op->side->ep, AM_ID, op->header.data(), op->header.size(),
                                  op->data(), op->count(), &op->params, op->handle()));
    }
}

/* Enough on one endpoint to use up its credit and its room. */
void flood(Node &node)
{
    if (model.borrowed == nullptr && dice.one_in(2)) {
        model.borrowed = open_side(node);
        const auto send = dice.pick({send_tag, send_tag, send_am, send_stream, put_or_get});
        const bool deluge = send == send_tag && model.ops.size() < DELUGE && dice.one_in(24);
        for (unsigned left = deluge ? DELUGE : dice.below(24U); left != 0; left--) {
            send(node);
        }
        model.borrowed = nullptr;
    }
}

void receive_tag(Node &node)
{
    Op &op = new_receive(node, model.scale);
    choose_pattern(op);
    Side *side = model.borrowed == nullptr && dice.one_in(4) ? open_side(node) : nullptr;
    if (side == nullptr) {
        posted(op, plait_tag_recv(node.worker, op.data(), op.count(), op.tag, op.mask, &op.params,
                                  &op.raw));
        return;
    }
    op.source = side;
    posted(op, plait_tag_recv_from(side->ep, op.data(), op.count(), op.tag, op.mask, &op.params,
                                   &op.raw));
}

void claim_tag(Node &node)
{
    claim(node, false);
}

bool retract(Op &op)
{
    if (op.kind != Kind::RECEIVE || op.partner != nullptr || op.canceled ||
        !plait_op_retract(&op.raw)) {
        return false;
    }
    op.canceled = true;
    op.ended_order = ++model.order;
    end_op(op, op.raw.status, op.raw.effect);
    return true;
}

void retract_any(Node &node)
{
    if (Op *op = any_of(node.pending)) {
        retract(*op);
    }
}

void take_kept(Node &node)
{
    if (node.kept.empty()) {
        return;
    }
    std::swap(node.kept[dice.below(node.kept.size())], node.kept.back());
    const Node::Kept kept = node.kept.back();
    node.kept.pop_back();
    if (kept.send->kind == Kind::AM_SEND && kept.message->data != nullptr) {
        check_payload(*kept.send, kept.message->data, kept.send->length);
    }
    if (dice.one_in(6)) {
        SIM_TRACE("%s releases op %u", node.name.c_str(), kept.send->id);
        plait_message_release(kept.message);
        node.called();
    } else {
        receive_message(node, kept.message, *kept.send);
    }
}

void drain_messages(Node &node)
{
    uint64_t tag = 0;
    size_t length = 0;
    const size_t limit = std::max(node.settings.unmatched_limit, node.settings.unmatched_ceiling);
    std::map<const Side *, size_t> held;
    while (plait_tag_probe(node.worker, 0, 0, &tag, &length)) {
        claim(node, true);
        const Side *from = node.kept.back().send->side;
        /* An endpoint that was borrowed and then made anew has had two sessions. */
        SIM_CHECK((held[from] += LEAST_BOOKKEEPING) <= limit + ALLOWANCE || from->inherited > 0,
                  "%s holds more messages of %s than its limit has room for", node.name.c_str(),
                  from->name.c_str());
    }
    while (!node.kept.empty()) {
        take_kept(node);
    }
}

void check_arrived(Side &side, size_t count, const Op &witness)
{
    for (size_t i = 0; i < count && !side.peer->node->gone; i++) {
        Op &op = *side.ops[i];
        /* A failed endpoint may forget the messages whose payload it can no longer get. */
        const bool due = surely_sent(op) && (!side.excused || op.ended);
        if (due && !has_arrived(op)) {
            /* One that can never fit has failed by now, but its callback may still be due. */
            SIM_CHECK(!op.ended && op.params.flags == PLAIT_OP_EAGER,
                      "op %u has not arrived, though op %u says so", op.id, witness.id);
            op.passed = true;
        }
    }
}

void stall(Node &node)
{
    SIM_TRACE("%s stalls", node.name.c_str());
    node.busy_until = world.now + world.peer_timeout / 4;
    world.run_for(node.busy_until - world.now - PLAIT_MS);
    /* The promise ends with a lane's failure, which a refused RDMA key can cause in any weather. */
    const bool calm = model.faults == 0;
    for (const Op &op : model.ops) {
        /* A send without a handle counts on an idle stream taking 16 KiB whole, as sockets do. */
        const bool sure = op.has_handle || (network.cut_odds == 0 && network.window >= 16384);
        SIM_CHECK(!calm || op.node != &node || !sure || !message_owed(op) ||
                      op.side->peer->node == &node || has_arrived(op),
                  "op %u is done, but needs its sender to arrive", op.id);
    }
    world.run_for(2 * PLAIT_MS);
}

bool message_owed(const Op &op)
{
    const bool message = op.kind <= Kind::AM_SEND || (op.params.flags & PLAIT_OP_NOTIFY) != 0;
    return message && op.effect == PLAIT_EFFECT_DONE && !op.arrived &&
           (!op.side->excused || op.bequeathed);
}

void check_matching()
{
    for (const Op &op : model.ops) {
        SIM_CHECK(!op.passed || op.status == PLAIT_ERR_LIMIT,
                  "op %u has not arrived in time, and was not refused", op.id);
        SIM_CHECK(!op.arrived || op.effect != PLAIT_EFFECT_NONE,
                  "op %u arrived, though it had no effect", op.id);
        SIM_CHECK(op.status != PLAIT_ERR_WITHDRAWN || op.kind > Kind::RECEIVE || op.side->excused ||
                      stopped(op.partner),
                  "op %u says that its partner withdrew, which it did not", op.id);
    }
    for (const Node &node : model.nodes) {
        for (const Op *receive : node.receives) {
            if (receive->partner != nullptr) {
                check_order(*receive);
            }
        }
    }
}

} // namespace sim
