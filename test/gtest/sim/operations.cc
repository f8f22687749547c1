/* What holds for every operation: it ends once, for an allowed reason, and lets go of its memory.
 */
#include "model.h"

#include <cstring>

namespace sim
{

Model model;

namespace
{

constexpr size_t GUARD = 8;

const char *name_of(Kind kind)
{
    static const char *const names[] = {"tag send",       "am send", "receive", "stream send",
                                        "stream receive", "put",     "get",     "atomic",
                                        "flush",          "close"};
    return names[static_cast<int>(kind)];
}

Op &coding(void *state, size_t offset, size_t length)
{
    Op &op = *static_cast<Op *>(state);
    SIM_CHECK(!op.ended && !op.canceled, "the codec of op %u ran after its end", op.id);
    SIM_CHECK(offset == op.coded && offset + length <= op.length,
              "the codec of op %u got %zu bytes at %zu, after %zu", op.id, length, offset,
              op.coded);
    op.coded += length;
    return op;
}

size_t pack(void *state, size_t offset, void *to, size_t capacity)
{
    const size_t length =
        network.cut(std::min(capacity, static_cast<Op *>(state)->length - offset));
    memcpy(to, coding(state, offset, length).buffer.data() + offset, length);
    return length;
}

plait_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    std::copy_n(static_cast<const uint8_t *>(from), length,
                coding(state, offset, length).buffer.data() + offset);
    return PLAIT_OK;
}

const plait_codec_t CODEC = {pack, unpack};

void completed(plait_op_t *raw)
{
    SIM_CHECK(!all_scribble(reinterpret_cast<const uint8_t *>(&raw->user), sizeof(raw->user)),
              "an operation completed twice");
    Op &op = *static_cast<Op *>(raw->user);
    poll_ops(*op.node);
    end_op(op, raw->status, raw->effect);
    maybe_act_in_callback(*op.node);
}

bool any_side(const Op &op, bool (*test)(const Side &))
{
    const auto &sides = op.node->sides;
    return op.side != nullptr
               ? test(*op.side)
               : std::any_of(sides.begin(), sides.end(), [=](Side *side) { return test(*side); });
}

bool has_refusable(const Side &side)
{
    return std::any_of(side.ops.begin(), side.ops.end(),
                       [](const Op *op) { return !op->has_handle && op->refusable(); });
}

/* A peer that has finished with a session cannot repeat its last acknowledgement. Losing that takes
 * no fault: a closed socket that receives anything is reset, and drops its output. */
bool may_lose_last_word(const Side &side)
{
    return (side.closed || !side.born) && (side.peer->closed || !side.peer->born);
}

bool may_not_fit(const Op &op)
{
    const plait_settings_t &settings = op.side->peer->node->settings;
    const size_t length = op.length + op.header.size();
    return length > 63 << 10 &&
           length + 1024 > std::max(settings.unmatched_limit, settings.unmatched_ceiling) / 2;
}

bool allowed(const Op &op)
{
    const Side *inlet = op.kind == Kind::STREAM_RECEIVE ? op.side : op.source;
    switch (op.status) {
    case PLAIT_OK:
        return true;
    case PLAIT_ERR_TRUNCATED:
        return op.kind == Kind::RECEIVE;
    case PLAIT_ERR_WITHDRAWN: /* checked against its partner at the end */
        return op.kind <= Kind::RECEIVE;
    case PLAIT_ERR_NO_MEMORY:
        return model.famine;
    case PLAIT_ERR_LIMIT:
        return op.kind == Kind::AM_SEND && op.params.flags == PLAIT_OP_EAGER && may_not_fit(op);
    case PLAIT_ERR_BUSY:
        return !op.has_handle;
    case PLAIT_ERR_DEADLINE:
        return op.params.timeout_ns != 0 && world.now >= op.posted_at + op.params.timeout_ns;
    case PLAIT_ERR_CANCELED:
        return op.canceled || op.node->gone || (inlet != nullptr && inlet->closed) ||
               any_side(op, [](const Side &side) { return side.forced; });
    case PLAIT_ERR_ACCESS:
        return op.one_sided() ? op.refusable()
                              : op.kind >= Kind::FLUSH && any_side(op, has_refusable);
    case PLAIT_ERR_CLOSED:
        return (inlet != nullptr && inlet->peer->closed) ||
               (op.kind == Kind::FLUSH && op.side == nullptr && any_side(op, may_lose_last_word)) ||
               any_side(op, [](const Side &side) { return side.excused; });
    case PLAIT_ERR_TIMED_OUT: /* behind NAT, a peer that has finished cannot be asked */
        return (model.nat && op.kind == Kind::FLUSH && op.side == nullptr &&
                any_side(op, may_lose_last_word)) ||
               any_side(op, [](const Side &side) { return side.excused; });
    case PLAIT_ERR_UNREACHABLE:
    case PLAIT_ERR_REFUSED:
    case PLAIT_ERR_REJECTED:
    case PLAIT_ERR_RESET:
    case PLAIT_ERR_RESTARTED:
        return any_side(op, [](const Side &side) { return side.excused; });
    default:
        return false;
    }
}

void scribble(void *bytes, size_t length)
{
    std::fill_n(static_cast<uint8_t *>(bytes), length, SCRIBBLE);
}

} // namespace

void *Op::data()
{
    if (params.layout == PLAIT_LAYOUT_CODEC) {
        return this;
    }
    return params.layout == PLAIT_LAYOUT_IOV ? static_cast<void *>(pieces.data()) : buffer.data();
}

size_t Op::count() const
{
    return params.layout == PLAIT_LAYOUT_IOV ? pieces.size() : length;
}

bool Op::refusable() const
{
    return region != nullptr &&
           (forbidden || model.famine || region->handle == nullptr || side->peer->node->gone);
}

bool all_scribble(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == SCRIBBLE && memcmp(bytes, bytes + 1, length - 1) == 0);
}

size_t payload_length()
{
    return dice.one_in(3) ? dice.below(model.scale) : dice.spread(model.scale) - 1;
}

Op &new_op(Kind kind, Node &node, Side *side, size_t length)
{
    Op &op = model.ops.emplace_back();
    op.id = static_cast<unsigned>(model.ops.size() - 1);
    op.kind = kind;
    op.node = &node;
    op.side = side;
    op.posted_at = world.now;
    op.length = length;
    op.buffer.assign(length + GUARD, SCRIBBLE);
    scribble(&op.raw, sizeof(op.raw));
    if (kind == Kind::TAG_SEND || kind == Kind::AM_SEND || kind == Kind::STREAM_SEND ||
        kind == Kind::PUT) {
        dice.fill(op.buffer.data(), length);
        op.content.assign(op.buffer.data(), op.buffer.data() + length);
    }
    if (network.rdma && length > 8000 && dice.one_in(2)) {
        const Plenty plenty;
        const plait_region_params_t cover{sizeof(cover), op.buffer.data(), length};
        plait_region_map(node.context, &cover, &op.cover);
    } else if (network.rings && kind <= Kind::AM_SEND && length > 8000 && dice.one_in(2)) {
        const Plenty plenty;
        plait_region_params_t cover{sizeof(cover), nullptr, length};
        cover.allocate = true;
        world.starting = &node;
        network.next_pages = op.buffer.data();
        plait_region_map(node.context, &cover, &op.cover);
        network.next_pages = nullptr;
    }
    op.params.size = sizeof(op.params);
    op.params.user = &op;
    op.params.callback = dice.one_in(3) ? nullptr : completed;
    if (!model.settling && dice.one_in(model.stop_odds)) {
        op.params.timeout_ns = dice.spread(world.peer_timeout);
    }
    if (side != nullptr) {
        op.too_late = side->cut_off && op.one_sided();
        op.index = side->ops.size();
        side->ops.push_back(&op);
    }
    node.pending.push_back(&op);
    return op;
}

void choose_layout(Op &op, bool codec_too)
{
    if (codec_too && dice.one_in(8)) {
        op.params.layout = PLAIT_LAYOUT_CODEC;
        op.params.codec = &CODEC;
    } else if (dice.one_in(4)) {
        op.params.layout = PLAIT_LAYOUT_IOV;
        size_t offset = 0;
        for (uint64_t left = dice.spread(12); left != 0; left--) {
            const size_t rest = op.length - offset;
            op.pieces.push_back(
                {op.buffer.data() + offset, left == 1 ? rest : dice.below(rest + 1)});
            offset += op.pieces.back().iov_len;
        }
    }
}

void drop_handle(Op &op)
{
    op.has_handle = false;
    op.params.callback = nullptr;
    op.params.timeout_ns = 0;
}

void add_header(Op &op)
{
    op.header.resize(sizeof(op.id) + dice.spread(dice.one_in(8) ? PLAIT_MAX_HEADER - 4 : 16));
    Dice{op.id}.fill(op.header.data(), op.header.size());
    memcpy(op.header.data(), &op.id, sizeof(op.id));
}

void posted(Op &op, plait_status_t status)
{
    SIM_TRACE("%s op %u: %s of %zu, flags %#x, layout %d, tag %#lx%s%s: %s",
              op.side != nullptr ? op.side->name.c_str() : op.node->name.c_str(), op.id,
              name_of(op.kind), op.length, op.params.flags, op.params.layout, op.tag,
              op.has_handle ? "" : ", no handle", op.params.timeout_ns != 0 ? ", deadline" : "",
              plait_status_string(status));
    op.node->called();
    op.unwatched = op.one_sided() && !op.has_handle && status >= PLAIT_OK;
    if (status == PLAIT_PENDING) {
        return;
    }
    if (op.has_handle) {
        SIM_CHECK(op.raw.status == status, "op %u holds another status than was returned", op.id);
        end_op(op, status, op.raw.effect);
    } else if (status != PLAIT_OK) {
        end_op(op, status, status == PLAIT_ERR_BUSY ? PLAIT_EFFECT_NONE : PLAIT_EFFECT_MAYBE);
    } else {
        end_op(op, status, op.one_sided() ? PLAIT_EFFECT_MAYBE : PLAIT_EFFECT_DONE);
    }
}

void end_op(Op &op, plait_status_t status, plait_effect_t effect)
{
    SIM_TRACE("%s op %u ends: %s, effect %d", op.node->name.c_str(), op.id,
              plait_status_string(status), effect);
    auto &pending = op.node->pending;
    pending.erase(std::find(pending.begin(), pending.end(), &op));
    op.ended = true;
    op.ended_order = op.canceled ? op.ended_order : ++model.order;
    op.status = status;
    op.effect = effect;
    op.moved = op.raw.length;
    SIM_CHECK(all_scribble(op.buffer.data() + op.length, GUARD), "op %u overran its buffer", op.id);
    SIM_CHECK(status != PLAIT_OK || effect == PLAIT_EFFECT_DONE || !op.has_handle,
              "op %u succeeded without effect", op.id);
    SIM_CHECK(status != PLAIT_OK || !op.has_handle || !op.too_late,
              "op %u succeeded though its peer was gone", op.id);
    SIM_CHECK(!op.has_handle || (status == PLAIT_OK) == (*plait_op_reason(&op.raw) == '\0'),
              "op %u has no reason for its failure", op.id);
    if (op.on_end) {
        op.on_end();
    }
    SIM_CHECK(allowed(op), "op %u (%s) ended without cause: %s", op.id, name_of(op.kind),
              plait_status_string(status));
    scribble(&op.raw, sizeof(op.raw));
    scribble(op.buffer.data(), op.length);
    scribble(op.header.data(), op.header.size());
    scribble(op.pieces.data(), op.pieces.size() * sizeof(iovec));
}

void poll_ops(Node &node)
{
    for (size_t i = 0; i < node.pending.size();) {
        Op &op = *node.pending[i];
        if (op.has_handle && op.params.callback == nullptr && op.raw.status != PLAIT_PENDING) {
            end_op(op, op.raw.status, op.raw.effect);
            i = 0;
        } else {
            i++;
        }
    }
}

void maybe_act_in_callback(Node &node)
{
    if (!model.settling && !node.gone && dice.one_in(5)) {
        model.act(node);
    }
}

void cancel(Op &op)
{
    SIM_TRACE("%s cancels op %u", op.node->name.c_str(), op.id);
    if (op.kind == Kind::CLOSE) {
        op.side->forced = true;
        op.side->excuse();
    }
    op.canceled = true;
    op.ended_order = ++model.order;
    plait_op_cancel(&op.raw);
    SIM_CHECK(op.params.callback != nullptr || op.raw.status != PLAIT_PENDING,
              "op %u outlived its cancellation", op.id);
    op.node->called();
    poll_ops(*op.node);
}

void cancel_any(Node &node)
{
    Op *op = !node.pending.empty() && dice.one_in(3) ? node.pending.back() : any_of(node.pending);
    if (op != nullptr && op->has_handle && !op->steady && !op->canceled) {
        cancel(*op);
    }
}

/* The memory stays the operation's, though the keys that it was using die. */
void uncover_any(Node &node)
{
    Op *op = any_of(node.pending);
    if (op != nullptr) {
        plait_region_unmap(std::exchange(op->cover, nullptr));
    }
}

void check_lent(const uint8_t *bytes)
{
    for (const Op &op : model.ops) {
        const bool stopped = op.status == PLAIT_ERR_CANCELED || op.status == PLAIT_ERR_DEADLINE;
        SIM_CHECK(!stopped || bytes < op.buffer.data() || bytes >= op.buffer.data() + op.length,
                  "a device read the buffer of op %u after its end", op.id);
    }
}

void check_ops()
{
    for (const Op &op : model.ops) {
        SIM_CHECK(op.ended || !op.has_handle, "op %u outlived its worker", op.id);
        SIM_CHECK(op.effect != PLAIT_EFFECT_DONE || !op.forbidden, "op %u was not refused", op.id);
        SIM_CHECK(op.effect != PLAIT_EFFECT_DONE || !op.missed, "op %u was applied late", op.id);
        SIM_CHECK(!op.ended || all_scribble(op.buffer.data(), op.length),
                  "late bytes in the buffer of op %u", op.id);
        SIM_CHECK(all_scribble(reinterpret_cast<const uint8_t *>(&op.raw), sizeof(op.raw)),
                  "the plait_op_t of op %u was written after its end", op.id);
    }
}

} // namespace sim
