/* A transport and a connection manager that behave as TCP does, at its worst. */
#include "network.h"

#include <cstring>

namespace sim
{
namespace
{

constexpr size_t PACKET = 1448;

/* The counters are offsets into this end's output: consumed, acked <= arrived <= written. */
struct Socket : Lane {
    Bytes output;
    size_t arrived = 0;    /* at the peer's kernel */
    size_t acked = 0;      /* as far as this kernel knows */
    size_t consumed = 0;   /* by the peer's process */
    size_t jam = SIZE_MAX; /* the first write that was too large for the rail */
    bool ending = false;   /* a FIN or RST follows the output */
    bool scheduled = false;
    Time orphaned_at = PLAIT_NEVER; /* when it was closed gently */
    Time backoff = 0;
    unsigned losses = 0; /* of the next packet */

    Socket &far() const { return *static_cast<Socket *>(peer); }
    bool outward() const { return network.carries(process->slot, peer->process->slot, rail); }
    bool inward() const { return network.carries(peer->process->slot, process->slot, rail); }
    bool window_full() const { return !peer->closed && acked >= consumed + network.window; }

    bool is_narrow() const;
    bool is_jammed() const { return arrived == jam && arrived < output.size() && is_narrow(); }

    bool has_input() const override { return connected && far().consumed < far().arrived; }
    bool has_room() const override { return connected && output.size() - acked < network.window; }
    void read_input() override;
    void shut(bool gently) override;
    void reset() override;

    size_t send(const iovec *iov, unsigned count);
    void abort_output();
    void schedule(Time delay);
    void transmit();
    void acknowledge();
    void knock(unsigned slot, unsigned port, Time retry);
    bool probe_unanswered() const;
};

Socket &socket_of(plait_uct_lane_t *lane)
{
    return static_cast<Socket &>(open_lane(lane));
}

bool Socket::is_narrow() const
{
    const unsigned here = process->slot;
    const unsigned there = peer->process->slot;
    return network.narrows.most != SIZE_MAX && rail < LOOPBACK && here != there &&
           (here == network.narrows.slot || there == network.narrows.slot);
}

void Socket::schedule(Time delay)
{
    if (!scheduled && connected) {
        scheduled = true;
        world.after(delay + dice.spread(network.latency[rail]), [this] { transmit(); });
    }
}

/* The peer's kernel tells this one what has arrived. */
void Socket::acknowledge()
{
    if (!peer->closed && inward()) {
        acked = arrived;
        if (blocked) {
            process->nudge();
        }
    }
}

void Socket::transmit()
{
    scheduled = false;
    if (closed && peer->closed) {
        return;
    }
    if (held_until > world.now) {
        schedule(held_until - world.now);
        return;
    }
    jam = is_narrow() ? jam : SIZE_MAX;
    const bool lost = losses < (rail == 0 ? 2U : 1U) && dice.one_in(network.loss_odds);
    losses = lost ? losses + 1 : 0;
    if (outward() && !lost) {
        const size_t edge = peer->closed ? SIZE_MAX : consumed + network.window;
        const size_t packet = network.packet_time != 0 ? arrived + PACKET : SIZE_MAX;
        arrived += network.cut(std::min({output.size(), edge, jam, packet}) - arrived);
        if (network.ack_delay != 0) {
            far().acknowledge();
        }
        if (peer->closed && arrived > consumed) {
            far().abort_output();
        }
        if (ending && arrived == output.size()) {
            peer->fail(PLAIT_ERR_RESET);
            return;
        }
        peer->process->nudge();
    }
    if (!outward() || !inward() || lost) {
        backoff = backoff != 0 ? backoff * 2 : world.peer_timeout / 50;
        schedule(std::min(backoff, world.peer_timeout));
        return;
    }
    if (network.ack_delay == 0 || backoff != 0 ||
        arrived - acked > std::min(PACKET, network.window / 2)) {
        acknowledge();
    } else {
        world.after(network.ack_delay, [this] {
            acknowledge();
            if (!inward()) {
                schedule(world.peer_timeout / 50); /* the data is sent again */
            }
        });
    }
    backoff = 0;
    if (is_jammed()) {
        network.narrows.lost_at = closed || window_full() ? network.narrows.lost_at : world.now;
        schedule(world.peer_timeout / 10);
        /* A kernel does not go on for ever for a socket that is closed. */
        if (orphaned_at <= world.now - std::min(world.now, world.peer_timeout)) {
            abort_output();
        }
    } else if (arrived < output.size() && !window_full()) {
        schedule(network.packet_time);
    }
}

size_t Socket::send(const iovec *iov, unsigned count)
{
    SIM_CHECK(connected, "lane %u was written before it was writable", id);
    SIM_CHECK(count <= PLAIT_UCT_MAX_IOV, "lane %u was given %u pieces", id, count);
    size_t offered = 0;
    for (unsigned i = 0; i < count; i++) {
        offered += iov[i].iov_len;
    }
    const size_t room =
        ending || failure != PLAIT_OK ? 0 : network.window - (output.size() - acked);
    const size_t taken = network.cut(std::min(offered, room));
    if (offered > network.narrows.most && is_narrow()) {
        jam = std::min(jam, output.size());
    }
    for (size_t left = taken; left != 0; iov++) {
        const auto *bytes = static_cast<const uint8_t *>(iov->iov_base);
        const size_t length = std::min(left, iov->iov_len);
        output.insert(output.end(), bytes, bytes + length);
        left -= length;
    }
    SIM_TRACE("%s lane %u sends %zu of %zu", process->name.c_str(), id, taken, offered);
    blocked = blocked || taken < offered;
    schedule(0);
    return taken;
}

void Socket::read_input()
{
    Socket &source = far();
    size_t length = network.cut(source.arrived - source.consumed);
    const uint8_t *data = source.output.data() + source.consumed;
    iovec iov[4];
    const unsigned pieces = dice.one_in(4) ? 0 : iface->host->sink(this, iov, 1 + dice.below(4U));
    if (pieces != 0) {
        size_t landed = 0;
        length = dice.one_in(16) ? 0 : length;
        for (unsigned i = 0; i < pieces; i++) {
            const size_t piece = std::min(iov[i].iov_len, length - landed);
            std::copy_n(data + landed, piece, static_cast<uint8_t *>(iov[i].iov_base));
            landed += piece;
        }
        SIM_TRACE("%s lane %u lands %zu", process->name.c_str(), id, landed);
        source.consumed += landed;
        iface->host->landed(this, landed);
    } else {
        source.consumed += length;
        deliver(data, length);
    }
    if (source.arrived < source.output.size()) {
        source.schedule(0);
    }
}

/* What has left already cannot be recalled, and may arrive long afterwards. */
void Socket::abort_output()
{
    const size_t written = output.size();
    output.resize(dice.one_in(2) ? output.size()
                                 : arrived + dice.below(output.size() - arrived + 1));
    output.resize(std::min(output.size(), jam)); /* a reset is small */
    lost_farewell = lost_farewell || (orphaned_at != PLAIT_NEVER && output.size() < written);
    ending = true;
    schedule(0);
}

void Socket::shut(bool gently)
{
    closed = true;
    ending = true;
    orphaned_at = gently ? world.now : PLAIT_NEVER;
    if (!gently || has_input()) {
        abort_output();
    }
    schedule(0);
    if (connected && far().arrived < far().output.size()) {
        far().schedule(0);
    }
}

/* Even bytes that this kernel has acknowledged may never reach the process. */
void Socket::reset()
{
    if (connected) {
        Socket &source = far();
        source.arrived = source.consumed + dice.below(source.arrived - source.consumed + 1);
        source.acked = std::min(source.acked, source.arrived);
        source.held_until = PLAIT_NEVER / 2;
        abort_output();
    }
    fail(PLAIT_ERR_RESET);
}

/* Whether a dial into the dark fails at once, instead of going unanswered. */
bool lacks_route(Process &process, unsigned slot)
{
    if (!network.on_no_route || !dice.one_in(3)) {
        return false;
    }
    network.on_no_route(process, slot);
    return true;
}

/* A kernel repeats an unanswered SYN ever more rarely. */
void Socket::knock(unsigned slot, unsigned port, Time retry)
{
    if (closed || failure != PLAIT_OK) {
        return;
    }
    Port *target = network.find_port(slot, port, false);
    const bool filtered =
        target != nullptr && target->iface->process != process &&
        (target->iface->process->hidden || (process->hidden && !target->listener));
    if (filtered || !network.carries(process->slot, slot, rail) ||
        !network.carries(slot, process->slot, rail)) {
        if (lacks_route(*process, slot)) {
            fail(PLAIT_ERR_UNREACHABLE);
        }
        world.after(retry, [this, slot, port, retry] { knock(slot, port, retry * 2); });
    } else if (target == nullptr) {
        fail(PLAIT_ERR_REFUSED);
    } else {
        network.pair(this, std::make_unique<Socket>(), target);
    }
}

bool Socket::probe_unanswered() const
{
    const Time due = world.now - world.peer_timeout / 4;
    const unsigned here = process->slot;
    const unsigned there = peer->process->slot;
    return (!outward() && network.dark[here][there][rail].from < due) ||
           (!inward() && network.dark[there][here][rail].from < due);
}

void health(plait_uct_lane_t *lane, plait_uct_health_t *health)
{
    const Socket &socket = socket_of(lane);
    *health = {};
    health->delivered = socket.acked + socket.worked;
    health->backlog = socket.output.size() - socket.acked;
    health->rtt_ns = network.latency[socket.rail];
    health->waiting = !socket.connected || (health->backlog != 0 && !socket.window_full()) ||
                      !socket.work.empty() || socket.probe_unanswered();
}

plait_status_t dial(plait_uct_iface_t *base, unsigned slot, unsigned rail, unsigned port,
                    plait_uct_lane_t **lane)
{
    auto *iface = static_cast<Iface *>(base);
    Process *process = iface->process;
    if (process->killed ||
        (!network.carries(process->slot, slot, rail) && lacks_route(*process, slot))) {
        return PLAIT_ERR_UNREACHABLE;
    }
    auto *socket = static_cast<Socket *>(network.add(std::make_unique<Socket>(), process, rail));
    SIM_TRACE("%s dials %c port %u on rail %u: lane %u", process->name.c_str(), 'A' + slot, port,
              rail, socket->id);
    socket->local = sockaddr_of(process->slot, rail, 30000 + socket->id);
    socket->remote = sockaddr_of(slot, rail, port);
    socket->blocked = true;
    socket->join(iface);
    world.after(dice.spread(network.latency[rail]),
                [=] { socket->knock(slot, port, world.peer_timeout / 10); });
    *lane = socket;
    return PLAIT_OK;
}

plait_uct_component_t component(plait_uct_kind_t kind, const char *name)
{
    plait_uct_component_t result{};
    result.abi = PLAIT_UCT_ABI;
    result.kind = kind;
    result.name = name;
    result.ops = common_ops();
    result.ops.health = health;
    result.ops.send = [](plait_uct_lane_t *lane, const iovec *iov, unsigned count) {
        return socket_of(lane).send(iov, count);
    };
    result.ops.progress = [](plait_uct_iface_t *base) {
        if (!static_cast<Iface *>(base)->lanes.empty()) {
            base->host->poll_now(base->host);
        }
        return 0U;
    };
    return result;
}

} // namespace

const plait_uct_component_t *stream_transport()
{
    static plait_uct_component_t result = component(PLAIT_UCT_TRANSPORT, "stream");
    result.priority = 10;
    result.eager_limit = 16384;
    follow_devices(result.ops);
    result.rdma = network.rdma ? rdma_ops() : nullptr;
    result.ops.connect = [](plait_uct_iface_t *iface, const plait_uct_device_t *local,
                            const plait_uct_device_t *remote, plait_uct_lane_t **lane,
                            plait_uct_reason_t *reason) {
        const uint8_t *address = remote->address;
        *reason = {"no route"};
        return local != nullptr && local->address[1] != address[1]
                   ? PLAIT_ERR_UNREACHABLE
                   : dial(iface, address[0], address[1], address[2], lane);
    };
    return &result;
}

const plait_uct_component_t *stream_cm()
{
    static plait_uct_component_t result = component(PLAIT_UCT_CM, "streamcm");
    result.transport = "stream";
    result.rdma = network.rdma ? rdma_ops() : nullptr;
    result.ops.listen = [](plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                           plait_uct_listener_t **listener, plait_uct_reason_t *) {
        auto *ours = static_cast<Iface *>(iface);
        const unsigned number = ntohs(sockaddr->v4.sin_port);
        if (network.find_port(ours->process->slot, number, false) != nullptr) {
            return PLAIT_ERR_IN_USE;
        }
        Port *port = network.open_port(ours, number);
        port->listener = true;
        port->sockaddr = *sockaddr;
        *listener = port;
        return PLAIT_OK;
    };
    result.ops.unlisten = [](plait_uct_listener_t *listener) {
        auto *port = static_cast<Port *>(listener);
        port->shut();
        port->iface->host->unwatch(port->iface->host, port);
    };
    result.ops.dial = [](plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                         plait_uct_lane_t **lane, plait_uct_reason_t *reason) {
        const uint32_t address = ntohl(sockaddr->v4.sin_addr.s_addr);
        *reason = {"no route"};
        return dial(iface, (address & 0xff) - 1, (address >> 8) & 0xff,
                    ntohs(sockaddr->v4.sin_port), lane);
    };
    return &result;
}

const plait_uct_component_t *broken_cm()
{
    static plait_uct_component_t result = component(PLAIT_UCT_CM, "brokencm");
    result.ops.listen = [](plait_uct_iface_t *, const plait_sockaddr_t *, plait_uct_listener_t **,
                           plait_uct_reason_t *) { return PLAIT_ERR_UNSUPPORTED; };
    result.ops.dial = [](plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                         plait_uct_lane_t **lane, plait_uct_reason_t *reason) {
        plait_sockaddr_t nowhere = *sockaddr;
        nowhere.v4.sin_port = 0;
        return stream_cm()->ops.dial(iface, &nowhere, lane, reason);
    };
    return &result;
}

} // namespace sim
