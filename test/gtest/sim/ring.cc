/* A transport of frames within one host, which can also read and map a peer's memory. */
#include "network.h"

#include <cstring>
#include <utility>

namespace sim
{
namespace
{

struct Ring : Lane {
    std::deque<Bytes> frames; /* that this end has sent, and the peer has not released */
    size_t consumed = 0;      /* of those, by a peer that has yet to say so */
    size_t taken_back = 0;
    size_t used = 0;
    size_t wanted = PLAIT_UCT_MIN_FRAME; /* or the long frame that was last asked for */
    uint32_t closed_word = 0;
    Bytes reservation;

    Ring &far() const { return *static_cast<Ring *>(peer); }
    /* An empty ring stretches to take a long frame. */
    size_t room() const
    {
        const size_t width = PLAIT_UCT_MIN_FRAME + network.window;
        return used == 0 ? std::max(width, wanted) : width - std::min(width, used);
    }

    bool has_input() const override
    {
        return far().consumed < far().frames.size() && far().held_until <= world.now;
    }
    bool has_room() const override { return room() >= wanted; }
    /* As with shared memory, only a failure or an armed doorbell shows on the descriptor. */
    bool ready() const override { return (iface->armed || failure != PLAIT_OK) && Lane::ready(); }
    void read_batch();
    void read_input() override;
    void shut(bool gently) override;
    void reset() override { fail(PLAIT_ERR_RESET); }
    void release();
};

Ring &ring_of(plait_uct_lane_t *lane)
{
    return static_cast<Ring &>(open_lane(lane));
}

void Ring::release()
{
    for (; consumed != 0; consumed--) {
        used -= frames.front().size();
        frames.pop_front();
    }
    if (blocked) {
        process->nudge();
    }
}

/* The frames are copies, which are gone afterwards. */
void Ring::read_batch()
{
    Ring &source = far();
    const auto first = source.frames.begin() + ptrdiff_t(source.consumed);
    const size_t count =
        1 + dice.below(std::min<size_t>(source.frames.size() - source.consumed, 32));
    std::vector<Bytes> copies(first, first + ptrdiff_t(count));
    std::vector<plait_uct_frame_t> batch(count);

    std::transform(copies.begin(), copies.end(), batch.begin(), [](const Bytes &copy) {
        return plait_uct_frame_t{copy.data(), copy.size()};
    });
    SIM_TRACE("%s lane %u delivers %zu frames", process->name.c_str(), id, count);
    const unsigned taken = iface->host->deliver_frames(this, batch.data(), unsigned(count));

    deaf = taken < count;
    source.consumed += taken;
    for (Bytes &copy : copies) {
        explicit_bzero(copy.data(), copy.size());
    }
}

void Ring::read_input()
{
    Ring &source = far();
    if (has_input() && dice.one_in(2)) {
        read_batch();
    }
    while (!deaf && has_input()) {
        const Bytes &frame = source.frames[source.consumed];
        if (!deliver(frame.data(), frame.size())) {
            break;
        }
        source.consumed++;
        if (dice.one_in(4)) {
            break;
        }
    }
    if (source.blocked || !source.has_room() || dice.one_in(2)) {
        source.release();
    }
}

void Ring::shut(bool gently)
{
    closed = true;
    if (!gently && dice.one_in(2)) {
        frames.resize(consumed + dice.below(frames.size() - consumed + 1));
    }
    const Time hold = held_until > world.now ? held_until - world.now : 0;
    world.after(hold + dice.spread(network.latency[RING]), [this] { peer->fail(PLAIT_ERR_RESET); });
}

plait_status_t connect(plait_uct_iface_t *base, const plait_uct_device_t * /*local*/,
                       const plait_uct_device_t *remote, plait_uct_lane_t **result,
                       plait_uct_reason_t *reason)
{
    auto *iface = static_cast<Iface *>(base);
    Port *port = network.find_port(remote->address[0], remote->address[2], true);
    if (port == nullptr || iface->process->killed) {
        *reason = {"nothing listens"};
        return PLAIT_ERR_REFUSED;
    }
    SIM_CHECK(port->iface->process->host == iface->process->host, "a ring to another host");
    Lane *lane = network.add(std::make_unique<Ring>(), iface->process, RING);
    lane->blocked = true;
    lane->join(iface);
    network.pair(lane, std::make_unique<Ring>(), port);
    for (Ring *end : {static_cast<Ring *>(lane), static_cast<Ring *>(lane->peer)}) {
        end->peer_closed = &end->far().closed_word;
    }
    *result = lane;
    return PLAIT_OK;
}

unsigned progress(plait_uct_iface_t *base)
{
    auto *iface = static_cast<Iface *>(base);
    unsigned work = 0;
    iface->armed = false;
    for (size_t i = iface->lanes.size(); i-- != 0;) {
        Lane *lane = iface->lanes[i];
        work += lane->failure == PLAIT_OK && lane->Lane::ready() ? lane->serve() : 0;
    }
    return work;
}

uint64_t arm(plait_uct_iface_t *base)
{
    auto *iface = static_cast<Iface *>(base);
    iface->armed = true;
    const bool work = std::any_of(iface->lanes.begin(), iface->lanes.end(), [](const Lane *lane) {
        return lane->failure == PLAIT_OK && lane->ready();
    });
    return work ? 0 : PLAIT_UCT_FOREVER;
}

uint8_t *reserve(plait_uct_lane_t *lane, size_t least, size_t *most)
{
    Ring &ring = ring_of(lane);
    SIM_CHECK(least <= PLAIT_UCT_LONG_FRAME, "lane %u was asked for %zu bytes", ring.id, least);
    ring.wanted = std::max<size_t>(least, PLAIT_UCT_MIN_FRAME);
    lane->ready = nullptr;
    if (ring.room() < least || (ring.consumed < ring.frames.size() && dice.one_in(32))) {
        ring.blocked = true;
        ring.release();
        return nullptr;
    }
    *most = least + network.cut(std::min(std::max(*most, least), ring.room()) - least);
    ring.reservation = Bytes(*most, SCRIBBLE);
    return ring.reservation.data();
}

void commit(plait_uct_lane_t *lane, size_t length)
{
    Ring &ring = ring_of(lane);
    SIM_TRACE("%s lane %u commits %zu", ring.process->name.c_str(), ring.id, length);
    SIM_CHECK(length <= ring.reservation.size(), "lane %u got more than was reserved", ring.id);
    if (!ring.closed) {
        ring.reservation.resize(length);
        ring.frames.push_back(std::move(ring.reservation));
        ring.used += length;
        ring.peer->process->nudge();
    }
    lane->wants_long = dice.one_in(2);
    const bool keep_ready = ring.room() >= PLAIT_UCT_SHORT_FRAME && !dice.one_in(4);
    ring.reservation = Bytes(keep_ready ? PLAIT_UCT_SHORT_FRAME : 0, SCRIBBLE);
    lane->ready = keep_ready ? ring.reservation.data() : nullptr;
}

const uint8_t *unread(plait_uct_lane_t *lane, size_t *length)
{
    Ring &ring = ring_of(lane);
    if (ring.taken_back >= ring.frames.size()) {
        return nullptr;
    }
    const Bytes &frame = ring.frames[ring.taken_back++];
    *length = frame.size();
    return frame.data();
}

Memory &add_memory(void *address, size_t length)
{
    const size_t index = network.memories.size();
    Memory &memory = network.memories.emplace_back();
    memory.address = address;
    memory.length = length;
    memcpy(memory.key, &index, sizeof(index));
    return memory;
}

Memory &find_memory(const uint8_t *key)
{
    size_t index = 0;
    memcpy(&index, key, sizeof(index));
    SIM_CHECK(index < network.memories.size(), "a key that no transport made");
    return network.memories[index];
}

void retire(plait_uct_memory_t *base)
{
    auto *memory = static_cast<Memory *>(base);
    SIM_CHECK(memory->alive != 0, "memory was withdrawn, released or detached twice");
    memory->alive = 0;
}

/* As with process_vm_readv, the bytes are copied before it is known whether they count. */
plait_status_t fetch_one(const Ring &ring, const plait_uct_fetch_t &fetch)
{
    auto [key, offset, iov, count] = fetch;
    const Memory &memory = find_memory(key);
    if (!network.rings_can_read || memory.owner->killed) {
        return PLAIT_ERR_UNSUPPORTED;
    }
    SIM_TRACE("%s lane %u reads at %zu", ring.process->name.c_str(), ring.id, offset);
    const bool valid = memory.alive != 0;
    for (unsigned i = 0; i < count; offset += iov[i++].iov_len) {
        auto *to = static_cast<uint8_t *>(iov[i].iov_base);
        SIM_CHECK(offset + iov[i].iov_len <= memory.length, "a read past what is exposed");
        if (valid) {
            std::copy_n(static_cast<const uint8_t *>(memory.address) + offset, iov[i].iov_len, to);
        } else {
            std::fill_n(to, iov[i].iov_len, SCRIBBLE);
        }
    }
    return valid ? PLAIT_OK : PLAIT_ERR_WITHDRAWN;
}

plait_status_t read(plait_uct_lane_t *lane, const plait_uct_fetch_t *fetches, unsigned count)
{
    plait_status_t status = PLAIT_OK;

    SIM_CHECK(count > 0 && count <= PLAIT_UCT_MAX_FETCHES, "a read of too many or too few");
    for (unsigned i = 0; i < count; i++) {
        const plait_status_t result = fetch_one(ring_of(lane), fetches[i]);

        status = result != PLAIT_OK ? result : status;
    }
    return status;
}

plait_status_t expose(plait_uct_iface_t *iface, const void *address, size_t length,
                      plait_uct_memory_t **result)
{
    Memory &memory = add_memory(const_cast<void *>(address), length);
    memory.owner = static_cast<Iface *>(iface)->process;
    *result = &memory;
    return PLAIT_OK;
}

plait_status_t allocate(void * /*fixed*/, size_t length, plait_uct_memory_t **result,
                        plait_uct_reason_t * /*reason*/)
{
    Memory &memory = add_memory(nullptr, length);
    memory.owner = world.starting;
    memory.pages.resize(network.next_pages != nullptr ? 0 : length);
    memory.address =
        memory.pages.empty() ? std::exchange(network.next_pages, nullptr) : memory.pages.data();
    *result = &memory;
    return PLAIT_OK;
}

plait_status_t attach(const uint8_t *key, size_t length, bool /*writable*/,
                      plait_uct_memory_t **result)
{
    Memory &original = find_memory(key);
    if (original.alive == 0 || original.owner->killed || original.length != length ||
        dice.one_in(6)) {
        return PLAIT_ERR_ACCESS;
    }
    Memory &view = add_memory(original.address, length);
    view.live = &original.alive;
    view.pulse = &original.beat;
    view.steady = 1;
    *result = &view;
    return PLAIT_OK;
}

} // namespace

const plait_uct_component_t *ring_transport()
{
    static plait_uct_component_t result{};
    result.abi = PLAIT_UCT_ABI;
    result.kind = PLAIT_UCT_TRANSPORT;
    result.name = "ring";
    result.local = true;
    result.priority = 100;
    result.eager_limit = 8192;
    result.ops = common_ops();
    result.ops.progress = progress;
    result.ops.arm = arm;
    result.ops.connect = connect;
    result.ops.reserve = reserve;
    result.ops.commit = commit;
    result.ops.unread = unread;
    result.ops.expose = expose;
    result.ops.withdraw = [](plait_uct_iface_t *, plait_uct_memory_t *memory) { retire(memory); };
    result.ops.read = read;
    result.ops.allocate = allocate;
    result.ops.release = retire;
    result.ops.attach = attach;
    result.ops.detach = retire;
    result.ops.mark_closed = [](plait_uct_lane_t *lane) {
        static_cast<Ring *>(lane)->closed_word = 1;
    };
    result.ops.hold = [](plait_uct_memory_t *memory) { static_cast<Memory *>(memory)->beat = 1; };
    return &result;
}

} // namespace sim
