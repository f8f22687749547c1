/* The simulated transports: what their lanes and ports share, and the faults that they can suffer.
 */
#ifndef PLAIT_SIM_NETWORK_H
#define PLAIT_SIM_NETWORK_H

#include "world.h"

#include <memory>

namespace sim
{

/* Two rails that never go dark, beside the real ones. */
constexpr unsigned LOOPBACK = MAX_RAILS;
constexpr unsigned RING = MAX_RAILS + 1;

struct Lane;
struct Port;

struct Fabric : plait_uct_fabric_t {
    plait_uct_domain_t domains[LOOPBACK + 1];
};

struct Registration : plait_uct_registration_t {
    const plait_uct_domain_t *domain;
    plait_uct_span_t span;
    bool alive;
};

/* The kernel's news of devices. */
struct Notices : Descriptor {
    plait_uct_host_t *host = nullptr; /* while it is watched */
    bool pending = false;

    bool ready() const override { return pending; }
    unsigned serve() override;
};

struct Iface : plait_uct_iface_t {
    Notices notices;
    Process *process = nullptr;
    Port *port = nullptr;
    std::vector<Lane *> lanes;
    bool armed = false;
};

/* One end of a connection. It outlives its closing, so that later use is noticed. */
struct Lane : plait_uct_lane_t, Descriptor {
    Process *process = nullptr;
    Iface *iface = nullptr; /* while the core holds the lane */
    Lane *peer = nullptr;
    unsigned id = 0;
    unsigned rail = 0;
    bool connected = false;
    bool closed = false;
    bool has_delivered = false;
    bool lost_farewell = false;        /* it closed gently, and a reset then cut its output */
    bool blocked = false;              /* `writable` is owed */
    bool deaf = false;                 /* the core refused input */
    bool reported = false;             /* `failed` was called */
    plait_status_t failure = PLAIT_OK; /* to report once the input has been read */
    Time held_until = 0;               /* its output is stuck on the way */

    std::deque<plait_uct_work_t> work; /* what is left of each piece */
    unsigned completions = 0;          /* to report */
    uint64_t worked = 0;               /* bytes */
    bool halted = false;
    bool sealed = false; /* against the peer's writes */

    Lane() : plait_uct_lane_t{} {}
    bool ready() const override;
    unsigned serve() override;
    void join(Iface *owner_iface);
    void leave();
    void fail(plait_status_t why);
    /* Passes on a copy that is wiped afterwards. */
    bool deliver(const uint8_t *data, size_t length);

    virtual bool has_input() const = 0;
    virtual bool has_room() const = 0;
    virtual void read_input() = 0;
    /* What the kernel does when the lane is closed, or its process dies. */
    virtual void shut(bool gently) = 0;
    /* Breaks the connection at this end, losing some of what is on the way. */
    virtual void reset() = 0;
};

struct Port : plait_uct_listener_t, Descriptor {
    Iface *iface = nullptr;
    unsigned number = 0;
    bool ring = false;
    bool listener = false;
    bool open = true;
    std::vector<Lane *> backlog;

    Port() : plait_uct_listener_t{} {}
    bool ready() const override { return !backlog.empty(); }
    unsigned serve() override;
    void shut();
};

/* A buffer that is exposed, or a region that is allocated or attached. */
struct Memory : plait_uct_memory_t {
    Process *owner = nullptr;
    size_t length = 0;
    uint32_t alive = 1;
    uint32_t beat = 0; /* its pulse */
    Bytes pages;
};

struct Network {
    /* Chosen by the seed. */
    unsigned rails = 1;
    bool loopback = false;
    bool broken_cm = false;
    bool hotplug = false; /* devices come and go */
    bool rings = false;
    bool rings_can_read = false;
    bool rdma = false;         /* streams have devices that take work */
    bool steady_work = false;  /* which neither hesitates nor breaks by itself */
    unsigned refusal_odds = 0; /* one registration in this many fails */
    size_t window = 0;         /* bytes in each of a connection's buffers */
    Time latency[RING + 1] = {};
    std::function<void(Process &, unsigned slot)> on_no_route; /* if set, some dials fail so */
    std::function<void(Lane &)> on_activity;       /* where a fault does the most harm */
    std::function<void(const uint8_t *)> on_read;  /* by a device, at the far end */
    std::function<void(const uint8_t *)> on_write; /* by a device, at either end */
    std::function<void()> on_break; /* a lane is lost to work that was stopped or refused */
    unsigned cut_odds = 0;          /* one read, write or packet in this many is cut short */

    Time ack_delay = 0;     /* for a little data, unless its receiver writes */
    Time packet_time = 0;   /* on a slow rail */
    unsigned loss_odds = 0; /* one packet in this many is lost: once, or on rail 0 twice */

    /* Packets from one slot to another are lost in this span. */
    struct Darkness {
        Time from = 0;
        Time until = 0;
    } dark[MAX_SLOTS][MAX_SLOTS][RING + 1];

    /* The rails of this slot lose each write of over `most` bytes, and all behind it waits. */
    struct Narrows {
        unsigned slot = 0;
        size_t most = SIZE_MAX;
        Time lost_at = 0; /* for the last time, by a lane that was open */
    } narrows;

    std::vector<std::unique_ptr<Lane>> lanes;
    std::deque<Iface> ifaces;
    std::deque<Port> ports;
    std::deque<Memory> memories;
    void *next_pages = nullptr; /* what the ring transport allocates next, in place of new ones */
    std::deque<Fabric> fabrics;
    std::deque<Registration> registrations;
    uint64_t moved = 0; /* by work */

    bool carries(unsigned from, unsigned to, unsigned rail) const
    {
        return dark[from][to][rail].until <= world.now;
    }
    size_t cut(size_t length) const;
    void darken(unsigned from, unsigned to, unsigned rail, Time until);
    Lane *add(std::unique_ptr<Lane> lane, Process *process, unsigned rail);
    Port *open_port(Iface *iface, unsigned number);
    Port *find_port(unsigned slot, unsigned number, bool ring);
    /* Queues the other end of `lane` at `port`. */
    void pair(Lane *lane, std::unique_ptr<Lane> other, Port *port);
    void kill(Process *process);
};

extern Network network;

/* The lane behind the core's pointer, which must still be open. */
Lane &open_lane(plait_uct_lane_t *lane);

/* The operations that all the components have in common. */
plait_uct_ops_t common_ops();

const plait_uct_component_t *stream_transport();
const plait_uct_component_t *stream_cm();
/* Nothing ever listens through it, so it gives way to the next. */
const plait_uct_component_t *broken_cm();
const plait_uct_component_t *ring_transport();
const plait_uct_rdma_ops_t *rdma_ops();
void follow_devices(plait_uct_ops_t &ops);

plait_sockaddr_t sockaddr_of(unsigned slot, unsigned rail, unsigned port);
plait_uct_device_t device_on(const Process &process, unsigned rail);
void name_device(char (&name)[PLAIT_NAME_SIZE], unsigned rail);

} // namespace sim

#endif
