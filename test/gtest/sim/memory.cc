/* Puts, gets and atomics: replaying each slot's history must give all that anyone saw of it. */
#include "model.h"

#include <cstring>

namespace sim
{
namespace
{

constexpr size_t WORD = 8;
constexpr size_t MAX_ADDITIONS = 32;
constexpr size_t MAX_REGIONS = 4;

uint64_t load(const uint8_t *bytes, size_t width = WORD)
{
    uint64_t word = 0;
    memcpy(&word, bytes, width);
    return word;
}

uint64_t apply(const plait_atomic_t &atomic, uint64_t old)
{
    const uint64_t results[] = {old + atomic.value, old & atomic.value,
                                old | atomic.value, old ^ atomic.value,
                                atomic.value,       old == atomic.compare ? atomic.value : old};
    return results[atomic.kind];
}

unsigned times_added(const Op &op, uint64_t count)
{
    return (count / op.atomic.value) & 3;
}

void look_at(Slot &slot)
{
    const uint8_t *bytes = slot.region->memory + slot.offset;
    slot.history.push_back({nullptr, false, Bytes(bytes, bytes + slot.length), world.now});
}

/* Like a target that clears a flag, so that an operation which is applied again shows. */
void look_and_overwrite(Slot &slot)
{
    if (slot.region->handle == nullptr || slot.history.back().op == nullptr) {
        return;
    }
    look_at(slot);
    if (dice.one_in(2)) {
        uint8_t *bytes = slot.region->memory + slot.offset;
        dice.fill(bytes, slot.length);
        look_at(slot);
        slot.history.back().stored = true;
    }
}

/* Whether the target can see that an operation has begun to take effect. */
bool shows(const Op &op)
{
    if (op.slot == nullptr) {
        return times_added(op, load(op.region->memory)) != 0;
    }
    return op.kind == Kind::PUT && !op.forbidden && op.content.size() >= WORD &&
           load(op.region->memory + op.slot->offset) == load(op.content.data());
}

/* Like a target that polls flags: each that it sees tells it of all that was fenced before. */
void poll_flags(const Region &region)
{
    const auto poll = [](const Op &flag) {
        if (flag.region->handle != nullptr && shows(flag)) {
            check_applied(*flag.side, flag.fenced);
        }
    };
    for (const Slot &slot : region.slots) {
        if (slot.last != nullptr) {
            poll(*slot.last);
        }
    }
    for (const Op *addition : region.additions) {
        poll(*addition);
    }
}

Region *any_region(const Side *side)
{
    if (side == nullptr) {
        return nullptr;
    }
    auto &regions = side->peer->node->regions;
    return dice.one_in(4) ? &regions[dice.below(regions.size())] : &regions.back();
}

Slot *new_slot(Side &side, size_t length)
{
    Region &region = *any_region(&side);
    if (region.used + length > region.length) {
        return nullptr;
    }
    Slot &slot = region.slots.emplace_back();
    slot.region = &region;
    slot.offset = region.used;
    slot.length = length;
    region.used += (length + 2 * WORD - 1) / WORD * WORD;
    side.slots.push_back(&slot);
    return &slot;
}

plait_rkey_t *unpack(Side &side, const Region &region)
{
    plait_rkey_t *rkey = nullptr;
    const plait_status_t status =
        plait_rkey_unpack(side.ep, region.key.data(), region.key.size(), &rkey);
    SIM_CHECK(status == PLAIT_OK || side.excused, "a key was refused: %s", plait_last_error());
    return status == PLAIT_OK ? rkey : nullptr;
}

Op &new_access(Kind kind, Side &side, Region &region, size_t length)
{
    Op &op = new_op(kind, *side.node, &side, length);
    op.region = &region;
    op.forbidden = region.handle == nullptr;
    op.fenced = side.fenced;
    if (dice.one_in(3)) {
        drop_handle(op);
        op.params.flags = kind != Kind::GET && dice.one_in(8) ? PLAIT_OP_TRY : 0;
    }
    op.on_end = [&op] {
        if (op.kind != Kind::PUT) {
            op.content.assign(op.buffer.data(), op.buffer.data() + op.length);
        }
        if (op.status == PLAIT_OK && op.has_handle) {
            check_applied(op);
        }
    };
    return op;
}

/* Picks a slot, and orders the new operation after the slot's last. */
Op *new_slot_access(Kind kind, Node &node)
{
    poll_flags(node.regions.back());
    Side *side = open_side(node);
    if (side == nullptr) {
        return nullptr;
    }
    Slot *slot = dice.one_in(2) ? any_of(side->slots) : nullptr;
    if (slot == nullptr) {
        slot = new_slot(*side, WORD + (kind == Kind::ATOMIC ? 0 : payload_length()));
    }
    if (slot != nullptr && slot->rkey == nullptr) {
        slot->rkey = unpack(*side, *slot->region);
    }
    if (slot == nullptr || slot->rkey == nullptr) {
        return nullptr;
    }
    const Op *last = slot->last;
    if (last != nullptr && last->index >= side->fenced && last->effect != PLAIT_EFFECT_DONE) {
        SIM_TRACE("%s fences", side->name.c_str());
        const Plenty plenty;
        plait_ep_fence(side->ep);
        side->fenced = side->ops.size();
    }
    Op &op = new_access(kind, *side, *slot->region, kind == Kind::ATOMIC ? WORD : slot->length);
    SIM_TRACE("op %u works on offset %zu", op.id, slot->offset);
    op.slot = slot;
    slot->last = &op;
    slot->history.push_back({&op, false, {}, world.now});
    return &op;
}

uint64_t remote_address(Op &op)
{
    const bool outside = dice.one_in(40);
    op.forbidden = op.forbidden || outside;
    const size_t beyond =
        (op.region->length - (op.kind == Kind::ATOMIC ? 0 : op.length - 1) + 7) / WORD * WORD;
    return reinterpret_cast<uintptr_t>(op.region->memory) + (outside ? beyond : op.slot->offset);
}

void slot_access_posted(Op &op, plait_status_t status)
{
    if (dice.one_in(3)) {
        plait_rkey_destroy(op.slot->rkey);
        op.slot->rkey = nullptr;
    }
    posted(op, status);
}

plait_status_t post_list(Op &op, uint64_t remote)
{
    std::vector<plait_block_t> blocks;
    for (const iovec &piece : op.pieces) {
        const auto offset =
            static_cast<size_t>(static_cast<uint8_t *>(piece.iov_base) - op.buffer.data());
        blocks.push_back({piece.iov_base, remote + offset, piece.iov_len});
        std::swap(blocks[dice.below(blocks.size())], blocks.back());
    }
    op.params.layout = PLAIT_LAYOUT_BYTES;
    const auto post = op.kind == Kind::PUT ? plait_put_list : plait_get_list;
    return post(op.side->ep, blocks.data(), blocks.size(), op.slot->rkey, &op.params, op.handle());
}

/* After an operation that may have taken effect the bytes are unknown, until the target has been
 * told that it is settled and has looked. */
void check_slot(const Slot &slot)
{
    Bytes bytes(slot.length);
    bool known = true;
    for (const Slot::Entry &entry : slot.history) {
        const Op *op = entry.op;
        if (op == nullptr) {
            SIM_CHECK(entry.stored || !known || entry.bytes == bytes,
                      "wrong bytes at offset %zu at %.6f, on the slot of op %u", slot.offset,
                      seconds(entry.when), slot.last->id);
            bytes = entry.bytes;
            known = true;
        } else if (!known || op->effect != PLAIT_EFFECT_DONE) {
            known = known &&
                    (op->effect != PLAIT_EFFECT_MAYBE || op->kind == Kind::GET || op->forbidden);
        } else if (op->kind == Kind::PUT) {
            bytes = op->content;
        } else if (op->kind == Kind::GET) {
            SIM_CHECK(op->content == bytes, "op %u got the wrong bytes", op->id);
        } else {
            const uint64_t old = load(bytes.data(), op->atomic.width);
            const uint64_t word = apply(op->atomic, old);
            SIM_CHECK(op->atomic.result == nullptr ||
                          load(op->content.data(), op->atomic.width) == old,
                      "op %u fetched the wrong value", op->id);
            memcpy(bytes.data(), &word, op->atomic.width);
        }
    }
}

/* The fetched values must be the steps of one history, each holding the one before. */
void check_counter(const Region &region)
{
    for (const Op *op : region.additions) {
        const unsigned times = times_added(*op, region.last_count);
        SIM_CHECK(times <= (op->effect == PLAIT_EFFECT_NONE ? 0 : 1) &&
                      (times == 1 || op->effect != PLAIT_EFFECT_DONE),
                  "op %u was added %u times", op->id, times);
        for (const Op *other : region.additions) {
            if (op->id < other->id && op->effect == PLAIT_EFFECT_DONE &&
                other->effect == op->effect && op->atomic.result != nullptr &&
                other->atomic.result != nullptr) {
                SIM_CHECK(times_added(*op, load(other->content.data())) +
                                  times_added(*other, load(op->content.data())) ==
                              1,
                          "ops %u and %u fetched values that fit no order", op->id, other->id);
            }
        }
    }
}

} // namespace

void map_region(Node &node)
{
    const Plenty plenty;
    Region &region = node.regions.emplace_back();
    region.length = (3 * model.scale + 256) / WORD * WORD;
    region.used = 2 * WORD;
    plait_region_params_t params{sizeof(params)};
    params.length = region.length;
    params.allocate = network.rings && dice.one_in(2);
    params.direct = network.rdma && !model.all_can_move && dice.one_in(2);
    if (!params.allocate) {
        region.own_memory.resize(region.length);
        params.address = region.own_memory.data();
    }
    plait_region_info_t info{sizeof(info)};
    world.starting = &node;
    SIM_CHECK(plait_region_map(node.context, &params, &region.handle) == PLAIT_OK &&
                  plait_region_query(region.handle, &info) == PLAIT_OK,
              "%s", plait_last_error());
    region.memory = static_cast<uint8_t *>(info.address);
    const auto *key = static_cast<const uint8_t *>(info.key);
    region.key.assign(key, key + info.key_length);
}

void unmap_region(Region &region)
{
    if (region.handle == nullptr) {
        return;
    }
    region.last_count = load(region.memory);
    for (Slot &slot : region.slots) {
        look_at(slot);
        SIM_CHECK(region.memory[slot.offset - 1] == 0, "a byte before offset %zu changed",
                  slot.offset);
    }
    plait_region_unmap(region.handle);
    region.handle = nullptr;
    std::fill(region.own_memory.begin(), region.own_memory.end(), SCRIBBLE);
}

void remap_any(Node &node)
{
    if (node.regions.size() < MAX_REGIONS) {
        SIM_TRACE("%s unmaps a region", node.name.c_str());
        unmap_region(node.regions.back());
        map_region(node);
    }
}

/* A put spends so little of a run half landed that chance seldom finds it there. */
void remap_amid_put(Node &node)
{
    const Region &region = node.regions.back();
    const bool amid = std::any_of(region.slots.begin(), region.slots.end(), [&](const Slot &slot) {
        const Op *op = slot.last;
        const size_t tail = slot.length - WORD;
        return op != nullptr && !op->ended && shows(*op) &&
               load(region.memory + slot.offset + tail) != load(op->content.data() + tail);
    });
    if (amid && dice.one_in(4)) {
        remap_any(node);
    }
}

void put_or_get(Node &node)
{
    Op *op = new_slot_access(dice.pick({Kind::PUT, Kind::PUT, Kind::GET}), node);
    if (op == nullptr) {
        return;
    }
    if (op->has_handle && dice.one_in(4)) {
        add_header(*op);
        op->params.flags = PLAIT_OP_NOTIFY;
        op->params.notice = op->header.data();
        op->params.notice_length = op->header.size();
        op->params.notice_id = NOTICE_ID;
    }
    choose_layout(*op, false);
    const uint64_t remote = remote_address(*op);
    plait_rkey_t *rkey = op->slot->rkey;
    if (op->params.layout == PLAIT_LAYOUT_IOV && dice.one_in(2)) {
        slot_access_posted(*op, post_list(*op, remote));
    } else if (op->kind == Kind::PUT) {
        slot_access_posted(*op, plait_put(op->side->ep, op->data(), op->count(), remote, rkey,
                                          &op->params, op->handle()));
    } else {
        slot_access_posted(*op, plait_get(op->side->ep, op->data(), op->count(), remote, rkey,
                                          &op->params, op->handle()));
    }
}

void update_slot(Node &node)
{
    Op *op = new_slot_access(Kind::ATOMIC, node);
    if (op == nullptr) {
        return;
    }
    op->atomic.kind = static_cast<plait_atomic_kind_t>(dice.below(PLAIT_ATOMIC_COMPARE_SWAP + 1U));
    op->atomic.width = dice.pick({4U, 8U});
    op->atomic.value = dice.next() >> (64 - 8 * op->atomic.width);
    op->atomic.result = op->params.flags != 0 || dice.one_in(3) ? nullptr : op->buffer.data();
    const uint64_t remote = remote_address(*op);
    slot_access_posted(*op, plait_atomic(op->side->ep, &op->atomic, remote, op->slot->rkey,
                                         &op->params, op->handle()));
}

void add_to_counter(Node &node)
{
    Side *side = open_side(node);
    Region *region = any_region(side);
    if (region == nullptr || region->additions.size() == MAX_ADDITIONS) {
        return;
    }
    plait_rkey_t *rkey = unpack(*side, *region);
    if (rkey == nullptr) {
        return;
    }
    Op &op = new_access(Kind::ATOMIC, *side, *region, WORD);
    op.atomic = {PLAIT_ATOMIC_ADD, WORD, uint64_t{1} << 2 * region->additions.size(), 0,
                 op.params.flags != 0 || dice.one_in(3) ? nullptr : op.buffer.data()};
    region->additions.push_back(&op);
    const auto remote = reinterpret_cast<uintptr_t>(region->memory);
    const plait_status_t status =
        plait_atomic(side->ep, &op.atomic, remote, rkey, &op.params, op.handle());
    plait_rkey_destroy(rkey);
    posted(op, status);
}

void check_applied(Op &op)
{
    if (op.slot != nullptr && op.slot->last == &op) {
        look_and_overwrite(*op.slot);
    } else if (op.slot == nullptr && op.region->handle != nullptr) {
        op.missed = op.missed || times_added(op, load(op.region->memory)) == 0;
    }
}

void check_applied(Side &side, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (side.ops[i]->one_sided()) {
            check_applied(*side.ops[i]);
        }
    }
}

/* Even the same bytes may not come again, since the target is free to overwrite them. */
void check_written(const uint8_t *bytes)
{
    for (const Node &node : model.nodes) {
        for (const Region &region : node.regions) {
            const size_t offset =
                reinterpret_cast<uintptr_t>(bytes) - reinterpret_cast<uintptr_t>(region.memory);
            if (region.handle == nullptr || offset >= region.length) {
                continue;
            }
            for (const Slot &slot : region.slots) {
                SIM_CHECK(offset - slot.offset >= slot.length || slot.history.back().op != nullptr,
                          "bytes came back at offset %zu, after the target was told of op %u",
                          offset, slot.last->id);
            }
            poll_flags(region);
        }
    }
}

void check_region(const Region &region)
{
    SIM_CHECK(all_scribble(region.own_memory.data(), region.own_memory.size()),
              "late bytes in an unmapped region");
    for (const Slot &slot : region.slots) {
        check_slot(slot);
    }
    check_counter(region);
}

} // namespace sim
