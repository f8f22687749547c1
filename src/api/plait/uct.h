/* The interface between Plait and its loadable components: transports and connection managers.
 *
 * A component only moves bytes. Framing, handshakes, ordering, retention and failover are the
 * core's. A module is a file named plait_NAME.so that exports `plait_component`, and needs no
 * symbol from libplait: all that it may call is in plait_uct_host_t.
 *
 * A lane is one ordered, reliable channel that may fail at any moment. Calls on one iface never
 * overlap. The component reports on lanes only from `progress` or from a watch's handler. Inside a
 * report the core may connect, send, reserve, commit, read and ask for health, on any lane, but it
 * closes nothing until the handler or `progress` has returned. */
#ifndef PLAIT_UCT_H
#define PLAIT_UCT_H

#include <plait/plait.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLAIT_UCT_ABI 2

#define PLAIT_UCT_MAX_DEVICES 64  /* that one transport offers to peers */
#define PLAIT_UCT_ADDRESS_SIZE 40 /* of a device */
#define PLAIT_UCT_KEY_SIZE 40     /* of exposed or shared memory */
#define PLAIT_UCT_TEXT_SIZE 160
#define PLAIT_UCT_MIN_FRAME 8320   /* what `reserve` must be able to give, sooner or later */
#define PLAIT_UCT_LONG_FRAME 32896 /* likewise, in a component that sets `wants_long` */
#define PLAIT_UCT_SHORT_FRAME 120  /* what a lane's `ready` room holds */
#define PLAIT_UCT_LEAST_FILL 3072  /* a shorter payload is copied without `fill` */
#define PLAIT_UCT_MAX_IOV 256
#define PLAIT_UCT_MAX_FETCHES 8 /* in one `read`, with PLAIT_UCT_MAX_IOV entries in all */
#define PLAIT_UCT_FOREVER UINT64_MAX
#define PLAIT_UCT_SET_ASIDE INT32_MAX /* in place of events: out of the poll set */

typedef struct plait_uct_host plait_uct_host_t;
typedef struct plait_uct_watch plait_uct_watch_t;

/* The cause of a failure, and the way out if there is one, as part of a sentence. */
typedef struct plait_uct_reason {
    char text[PLAIT_UCT_TEXT_SIZE];
} plait_uct_reason_t;

/* ---- Settings ---- */

typedef enum plait_uct_setting_type {
    PLAIT_UCT_SETTING_TEXT,
    PLAIT_UCT_SETTING_BOOL,
    PLAIT_UCT_SETTING_COUNT,
    PLAIT_UCT_SETTING_BYTES,
    PLAIT_UCT_SETTING_TIME,  /* in nanoseconds */
    PLAIT_UCT_SETTING_CHOICE /* the index of one of `choices` */
} plait_uct_setting_type_t;

typedef struct plait_uct_setting {
    const char *name; /* in full: "PLAIT_TCP_PORT" */
    const char *default_value;
    const char *help;
    plait_uct_setting_type_t type;
    uint64_t min; /* of a number; a default of "auto" makes that word valid too, as zero */
    uint64_t max;
    const char *choices; /* "off,on,auto" */
} plait_uct_setting_t;

typedef struct plait_uct_value {
    const char *text;
    uint64_t number;
} plait_uct_value_t;

/* ---- Devices ---- */

enum {
    PLAIT_UCT_DEVICE_HOST_ONLY = 1 << 0, /* reaches only devices with the same `network` */
    /* No route leads to it, and `network` does not tell which link it is on. It is used only if no
     * other selected device leaves the host, and is dialled from each such device in turn. */
    PLAIT_UCT_DEVICE_LINK_ONLY = 1 << 1,
    PLAIT_UCT_DEVICE_GONE = 1 << 2, /* set by the core: it is no longer listed, but may return */
    /* A dial from it may cross routers. If it shares no network with the peer, it is paired with
     * such a device there whose address is as long: that of the same name, or else the first free
     * one. */
    PLAIT_UCT_DEVICE_ROUTABLE = 1 << 3,
    /* It moves bulk data without the processor, so by default every such device gets a lane. */
    PLAIT_UCT_DEVICE_OFFLOADS = 1 << 4
};

/* One address of one device. Entries may share a name; a pair of names gets one lane. */
typedef struct plait_uct_device {
    char name[PLAIT_NAME_SIZE];
    uint64_t network; /* equal on devices that reach each other without a router */
    uint32_t bandwidth_mbps;
    uint8_t flags; /* PLAIT_UCT_DEVICE_* */
    uint8_t address_length;
    uint8_t address[PLAIT_UCT_ADDRESS_SIZE]; /* goes on the wire; the core does not read it */
    char label[16]; /* empty, or a name that selects this address alone, such as "eth1:1" */
} plait_uct_device_t;

/* Reports one device: `detail` is its address for people, `reason` why it is unusable or NULL. */
typedef void (*plait_uct_device_callback_t)(void *list, const plait_uct_device_t *device,
                                            const char *detail, const char *reason);

/* ---- Objects. The component allocates each, zeroed, as the head of a structure of its own. ----
 */

/* A component, opened for one worker. */
typedef struct plait_uct_iface {
    plait_uct_host_t *host;
} plait_uct_iface_t;

typedef struct plait_uct_lane {
    struct plait_lane *owner; /* the host's */
    /* Optional, on a lane with `reserve`: room that the core may fill and commit without reserving
     * it, or NULL. It is read anew for each frame. Clear it when the lane fails, and when `reserve`
     * gives other room. */
    uint8_t *ready;
    /* Set before the lane is reported accepted or first writable: the device that it runs over
     * here, and its two ends if it has socket addresses. IPv4 is never given as mapped IPv6. */
    char device[PLAIT_NAME_SIZE];
    plait_sockaddr_t local;
    plait_sockaddr_t remote;
    /* Set before its first `deliver`, on a lane that takes uct_rdma.h's work: its domain, and the
     * id of the peer's. */
    struct plait_uct_domain *domain;
    uint32_t peer_domain;
    /* Set like `device`, in a component with `mark_closed`: a word that is zero until the peer has
     * called that on its end. */
    const uint32_t *peer_closed;
    /* Optional, on a lane with `reserve`: set while fewer and longer frames would be faster. They
     * can be replayed on any other lane of the component. */
    bool wants_long;
} plait_uct_lane_t;

typedef struct plait_uct_listener {
    struct plait_listener *owner; /* the host's */
    plait_sockaddr_t sockaddr;    /* with the real port */
} plait_uct_listener_t;

/* Memory that peers can reach without this process's help, through `key`. */
typedef struct plait_uct_memory {
    void *address;
    const uint32_t *live; /* of attached memory: zero, by an atomic load, once it is released */
    uint8_t key[PLAIT_UCT_KEY_SIZE];
    /* Of attached memory that is held, or NULL: the word equals `steady` only while the owner's
     * process lives. It may also change sooner, and then only `attach` can tell. */
    const uint32_t *pulse;
    uint32_t steady;
    /* Set by the core, on allocated memory that peers may keep attached though they have done with
     * it. `release` and `replace` then free its pages under them. */
    bool lingers;
} plait_uct_memory_t;

typedef struct plait_uct_frame {
    const uint8_t *data;
    size_t length;
} plait_uct_frame_t;

/* Bytes of an exposed buffer, from `offset` on, and where they go. */
typedef struct plait_uct_fetch {
    const uint8_t *key;
    size_t offset;
    const struct iovec *iov;
    unsigned count;
} plait_uct_fetch_t;

/* What the peer's kernel or NIC has answered, whatever its process is doing. */
typedef struct plait_uct_health {
    uint64_t delivered; /* bytes that it has acknowledged */
    uint64_t backlog;   /* bytes taken by `send` and not yet acknowledged */
    uint64_t rtt_ns;
    bool waiting; /* an answer is due, to data or to a probe; a full window alone is not waiting */
} plait_uct_health_t;

/* ---- The host ---- */

/* Returns the amount of work done. `events` are epoll's. */
typedef unsigned (*plait_uct_watch_handler_t)(plait_uct_watch_t *watch, uint32_t events);

/* A descriptor in the worker's level-triggered poll set, which wakes a sleeping worker. */
struct plait_uct_watch {
    int fd;
    plait_uct_watch_handler_t handler;
};

typedef enum plait_uct_log_level {
    PLAIT_UCT_LOG_ERROR,
    PLAIT_UCT_LOG_WARN,
    PLAIT_UCT_LOG_INFO,
    PLAIT_UCT_LOG_DEBUG
} plait_uct_log_level_t;

struct plait_uct_host {
    const plait_uct_value_t *settings; /* in the order of the component's table */
    uint64_t worker_id;
    uint64_t peer_timeout_ns; /* probe an idle lane several times within this */
    /* What uct_rdma.h's `start` made for this context. A connection manager gets its transport's.
     */
    struct plait_uct_fabric *fabric;

    /* A peer has opened a lane, to the iface or to `listener`. On false, free the lane. */
    bool (*accepted)(plait_uct_host_t *host, plait_uct_lane_t *lane,
                     plait_uct_listener_t *listener);
    /* A dialled lane has reached the peer's kernel or NIC, or a lane that refused data has room.
     * The core sends nothing on a dialled lane before this. */
    void (*writable)(plait_uct_lane_t *lane);
    /* The next bytes, cut anywhere; from a lane with `reserve`, exactly one committed frame. On
     * false they count as unread: deliver nothing more. */
    bool (*deliver)(plait_uct_lane_t *lane, const uint8_t *data, size_t length);
    /* Optional, to save a copy: where the next bytes belong. If it returns more than zero entries,
     * call `landed` straight after the read, even with a length of zero. */
    unsigned (*sink)(plait_uct_lane_t *lane, struct iovec *iov, unsigned capacity);
    void (*landed)(plait_uct_lane_t *lane, size_t length);
    /* The lane's oldest `count` pieces of uct_rdma.h's work have succeeded. */
    void (*completed)(plait_uct_lane_t *lane, unsigned count);
    /* The lane is broken, and all input that can still be had was delivered. Once per lane. A dial
     * that found nothing listening gives PLAIT_ERR_REFUSED, which the core takes as a sign of the
     * peer's death; one with no route gives PLAIT_ERR_UNREACHABLE. */
    void (*failed)(plait_uct_lane_t *lane, plait_status_t why, const char *reason);

    /* Starts watching, or changes the events. From the first success the descriptor is the host's:
     * a forked child closes it, and so does `unwatch`, after which the handler is not called.
     * PLAIT_UCT_SET_ASIDE spares the kernel its work for a descriptor that `progress` reads anyway.
     * It then wakes nobody, so `arm` must watch it again, which may fail as the first time. */
    plait_status_t (*watch)(plait_uct_host_t *host, plait_uct_watch_t *watch, uint32_t events);
    void (*unwatch)(plait_uct_host_t *host, plait_uct_watch_t *watch);
    /* From `progress`: poll the descriptors in this round. Otherwise they are polled only during
     * handshakes, after a sleep, now and then while idle, and every few milliseconds. */
    void (*poll_now)(plait_uct_host_t *host);

    /* The worker's clock in nanoseconds, as of the last tick: free to read, and milliseconds old.
     */
    uint64_t (*now)(plait_uct_host_t *host);
    void (*log)(plait_uct_host_t *host, plait_uct_log_level_t level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
    /* `list_devices` may now report something else. The core soon asks, at most a few times a
     * second, so a needless call costs little. */
    void (*devices_changed)(plait_uct_host_t *host);
    /* Optional, on a lane with `reserve`: `deliver` for each of several frames, at less cost.
     * Returns how many came before the first false. */
    unsigned (*deliver_frames)(plait_uct_lane_t *lane, const plait_uct_frame_t *frames,
                               unsigned count);
};

/* ---- The component ---- */

/* A transport needs six operations: `list_devices`, `open`, `destroy`, `connect`, `close` and
 * `send`. The rest are optional, alone or in named groups. The loader refuses part of a group. */
typedef struct plait_uct_ops {
    /* Transports: reports every device, usable or not, best first. A connection manager may have
     * it too, only to say by failing that this host cannot run it. */
    plait_status_t (*list_devices)(const plait_uct_value_t *settings,
                                   plait_uct_device_callback_t report, void *list,
                                   plait_uct_reason_t *reason);
    /* A transport starts accepting on the selected devices, and completes their addresses in place
     * (a length of zero drops one). The array outlives the iface. A connection manager gets none.
     */
    plait_status_t (*open)(plait_uct_host_t *host, plait_uct_device_t *devices, unsigned count,
                           plait_uct_iface_t **iface, plait_uct_reason_t *reason);
    /* Its lanes and listeners are closed first. */
    void (*destroy)(plait_uct_iface_t *iface);
    /* Optional. Returns the amount of work done. */
    unsigned (*progress)(plait_uct_iface_t *iface);
    /* Optional. Makes a watched descriptor fire at the next event, and returns how many nanoseconds
     * the worker may sleep: zero if there is work now. */
    uint64_t (*arm)(plait_uct_iface_t *iface);

    /* Transports: starts a dial without blocking, from `local`, or by any route if that is NULL.
     * `remote` comes from the wire. Errors are those of `failed`. */
    plait_status_t (*connect)(plait_uct_iface_t *iface, const plait_uct_device_t *local,
                              const plait_uct_device_t *remote, plait_uct_lane_t **lane,
                              plait_uct_reason_t *reason);
    /* Frees the lane. This is the fence: it touches no buffer and reports nothing afterwards. With
     * `deliver`, what was sent should still arrive; without, it should be discarded. */
    void (*close)(plait_uct_lane_t *lane, bool deliver);
    /* Optional, for lanes that can go silent. The component probes idle lanes by itself. */
    void (*health)(plait_uct_lane_t *lane, plait_uct_health_t *health);
    /* Optional beside it: whether packets of the lane wait in this host for a slow device. The lane
     * is then not doubted for being quiet. */
    bool (*is_queued)(plait_uct_lane_t *lane);

    /* A lane takes data in one of two ways. As a stream: `send` takes what it can without blocking
     * and keeps no pointer. What it has taken leaves with no further call. After a short count,
     * `writable` or `failed` follows. */
    size_t (*send)(plait_uct_lane_t *lane, const struct iovec *iov, unsigned count);
    /* Whether `send` would now take all of one piece of this length, at most PLAIT_UCT_MIN_FRAME.
     * Without it, a lane must take whatever leaves at most 16 KiB unacknowledged, in however many
     * calls. */
    bool (*takes)(plait_uct_lane_t *lane, size_t length);

    /* Or by the group "frames", built in the lane's own memory. `reserve` gives 8-aligned room for
     * at least `least` bytes (at most PLAIT_UCT_MIN_FRAME, but see `wants_long`) and, if it can,
     * for `*most`, which it lowers to what it gave. After NULL, `writable` or `failed` follows.
     * `commit` sends the first `length` bytes; a reservation may also just be dropped. Such a lane
     * keeps frames until the peer has consumed them, so the core need not: before closing it, the
     * core takes them back, oldest first, by calling `unread` until NULL. Returning a few that were
     * consumed is harmless.
     */
    uint8_t *(*reserve)(plait_uct_lane_t *lane, size_t least, size_t *most);
    void (*commit)(plait_uct_lane_t *lane, size_t length);
    const uint8_t *(*unread)(plait_uct_lane_t *lane, size_t *length);
    /* Optional, if it can beat memcpy: copies a long payload into reserved room, at `to`. It may
     * spoil what lies after the payload in that room. An empty last entry says that the pieces are
     * likely to be in no cache, and where the next payload begins. */
    void (*fill)(plait_uct_lane_t *lane, uint8_t *to, const struct iovec *iov, unsigned count);

    /* The group "direct reads", from a peer's buffer. `expose` opens one until `withdraw`. `read`
     * does the fetches before returning. It gives PLAIT_ERR_WITHDRAWN unless each buffer was still
     * exposed when the read ended, and PLAIT_ERR_UNSUPPORTED if this lane will never be able to
     * read. */
    plait_status_t (*expose)(plait_uct_iface_t *iface, const void *address, size_t length,
                             plait_uct_memory_t **memory);
    void (*withdraw)(plait_uct_iface_t *iface, plait_uct_memory_t *memory);
    plait_status_t (*read)(plait_uct_lane_t *lane, const plait_uct_fetch_t *fetches,
                           unsigned count);

    /* The group "shared memory": what peers on this host can map. Any thread may call these.
     * `allocate` maps zeroed memory, at `fixed` unless NULL (PLAIT_ERR_IN_USE if taken), and never
     * reuses its pages. `attach` needs no help from the owner, and fails unless the key, which
     * comes from the wire, names live memory of this length in a living process. */
    plait_status_t (*allocate)(void *fixed, size_t length, plait_uct_memory_t **memory,
                               plait_uct_reason_t *reason);
    void (*release)(plait_uct_memory_t *memory);
    plait_status_t (*attach)(const uint8_t key[PLAIT_UCT_KEY_SIZE], size_t length, bool writable,
                             plait_uct_memory_t **memory);
    void (*detach)(plait_uct_memory_t *memory);
    /* Optional in it: sets the peer's `peer_closed` at once, since `close` may come only later. */
    void (*mark_closed)(plait_uct_lane_t *lane);
    /* Optional in it: gives new memory a `pulse`. A context holds only one piece. */
    void (*hold)(plait_uct_memory_t *memory);
    /* Optional in it: releases `old`, whose bytes and address go to `fresh`, new memory of the same
     * length. That keeps every store whose author then still saw `old` live. A failure changes
     * neither. */
    plait_status_t (*replace)(plait_uct_memory_t *old, plait_uct_memory_t *fresh,
                              plait_uct_reason_t *reason);

    /* Connection managers: lanes by socket address. */
    plait_status_t (*listen)(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                             plait_uct_listener_t **listener, plait_uct_reason_t *reason);
    void (*unlisten)(plait_uct_listener_t *listener);
    plait_status_t (*dial)(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                           plait_uct_lane_t **lane, plait_uct_reason_t *reason);

    /* The group "hotplug": a transport whose devices come and go. It is opened even with no
     * device, and the array of `open` has room for PLAIT_UCT_MAX_DEVICES; a free entry has no
     * address. `watch_devices` comes before each listing for this iface: from then on a change must
     * lead to `devices_changed`, and it returns whether it will. `add_device` does for one new
     * entry what `open` does. `remove_device` stops accepting on one, whose lanes stay as they are.
     */
    bool (*watch_devices)(plait_uct_iface_t *iface);
    plait_status_t (*add_device)(plait_uct_iface_t *iface, plait_uct_device_t *device,
                                 plait_uct_reason_t *reason);
    void (*remove_device)(plait_uct_iface_t *iface, const plait_uct_device_t *device);

    /* Optional, both or neither: memory from which `send` needs no copy, or NULL if the lane has
     * none to spare. It is 8-aligned, and `*size` is at least twice PLAIT_UCT_MIN_FRAME. Bytes that
     * were sent from it do not change until it is given back. That may be at any time before the
     * iface is destroyed, even while they are on their way, or after the lane has closed. */
    uint8_t *(*lend)(plait_uct_lane_t *lane, size_t *size);
    void (*give_back)(uint8_t *memory);
} plait_uct_ops_t;

typedef enum plait_uct_kind {
    PLAIT_UCT_TRANSPORT,
    PLAIT_UCT_CM,
    PLAIT_UCT_MEMORY
} plait_uct_kind_t;

typedef struct plait_uct_component {
    uint32_t abi; /* PLAIT_UCT_ABI; first in every version */
    plait_uct_kind_t kind;
    const char *name;
    /* A connection manager: the transport whose lanes its own can serve as, or NULL. */
    const char *transport;
    /* A transport: */
    bool local;           /* within one host, so PLAIT_NET_DEVICES does not apply */
    uint8_t priority;     /* higher is better: tcp has 10, shm 100 */
    uint32_t eager_limit; /* the size above which a rendezvous pays */

    const plait_uct_setting_t *settings;
    unsigned setting_count;
    plait_uct_ops_t ops;
    const struct plait_uct_rdma_ops *rdma;     /* uct_rdma.h: optional. A CM's is not started */
    const struct plait_uct_memory_ops *memory; /* uct_memory.h: all that a memory type has */
} plait_uct_component_t;

/* The one symbol that a module exports. */
extern PLAIT_API const plait_uct_component_t plait_component;

#ifdef __cplusplus
}
#endif

#endif
