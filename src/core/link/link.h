/* link/: one numbered stream of records each way, over lanes that may fail at any moment.
 *
 * It owns a worker's open transports, each lane's half-done frames, and a session's records. It
 * keeps a record until the peer acknowledges it, replays it on whichever lane it is then given,
 * and executes each of the peer's once and in order. It never opens or closes a lane, and knows
 * what no record means: it reports through the hooks below.
 *
 * lane.h has the frames on one lane, session.h the state that two ends share, and records.h the
 * stream. */
#ifndef PLAIT_CORE_LINK_LINK_H
#define PLAIT_CORE_LINK_LINK_H

#include "base/pool.h"
#include "core/loop/worker.h"
#include "core/wire/wire.h"

typedef struct plait_session plait_session_t;
typedef struct plait_lane plait_lane_t;

/* Executes one record. False if it is malformed. */
typedef bool (*plait_record_handler_t)(plait_session_t *session, const plait_frame_t *frame,
                                       plait_bytes_t body);

typedef struct plait_link_hooks {
    plait_record_handler_t records[PLAIT_FRAME_TYPES];

    /* Input of a lane that is not live. Takes one packet if all of it is there, and returns its
     * length as far as that is known. */
    size_t (*packet)(plait_lane_t *lane, const uint8_t *data, size_t length);
    /* A lane cannot go on; a session's peer has broken the protocol. */
    void (*failed)(plait_lane_t *lane, plait_status_t why, const char *reason);
    void (*violated)(plait_session_t *session, const char *reason);
    /* The peer has used a lane for the first time, or has acknowledged with these flags. */
    void (*heard)(plait_lane_t *lane);
    void (*acknowledged)(plait_lane_t *lane, unsigned flags);
    /* That frame is also a call or an answer, and its lane is still live. */
    void (*signalled)(plait_lane_t *lane, const plait_frame_t *frame);
    /* A session that was quiet has something on its way, so silence would mean something. */
    void (*traffic)(plait_session_t *session);
    /* After plait_records_await(): records may have been written, acknowledged or confirmed. */
    void (*advanced)(plait_session_t *session);

    /* A chunk's payload is not this layer's. The first is false if nothing asked for the chunk. The
     * second consumes some of the payload, and returns how much. The third writes more of one. */
    bool (*chunk_begins)(plait_lane_t *lane, uint64_t id, uint64_t offset);
    size_t (*chunk_arrives)(plait_lane_t *lane, const uint8_t *data, size_t length);
    void (*chunk_leaves)(plait_lane_t *lane);
} plait_link_hooks_t;

/* A component as one worker has opened it. */
typedef struct plait_iface {
    /* Readable. */
    plait_uct_host_t host;
    plait_worker_t *worker;
    const plait_uct_component_t *component;
    plait_uct_iface_t *uct; /* NULL if it would not open */
    uint64_t encrypted_bytes;
    /* Open, for connect/hotplug.c, which keeps the table from then on. */
    plait_uct_device_t *devices; /* a free entry has no address */
    unsigned device_count;
    /* Open, like all counters. */
    plait_counters_t past; /* of sessions that are gone */
    /* Private. */
    unsigned lane_count;
    plait_counters_t handshakes; /* of lanes that are not live, which are not reported */
} plait_iface_t;

typedef struct plait_link_worker {
    plait_worker_t worker;

    /* Readable: the transports in the registry's order, then the built-in one, then the CMs. */
    plait_iface_t *ifaces;
    unsigned iface_count;
    unsigned self_index;
    unsigned ring_count; /* of transports whose lanes are rings */

    /* Private. */
    const plait_link_hooks_t *hooks;
    plait_list_t awake; /* sessions with work to do */
    plait_pool_t block_pool;
    bool lanes_changed; /* since `polled` was made */
    /* The ifaces with lanes and a progress function, up to a NULL one. The others get progress only
     * when the descriptors are polled. */
    struct plait_polled {
        unsigned (*progress)(plait_uct_iface_t *iface);
        plait_uct_iface_t *uct;
    } polled[2 * PLAIT_MAX_COMPONENTS + 2];
} plait_link_worker_t;

#define link_of(handle) _Generic(*(handle), PLAIT_PART(handle, plait_worker_t, plait_link_worker_t))

static inline void plait_counters_add(plait_counters_t *sum, const plait_counters_t *more)
{
    sum->bytes_sent += more->bytes_sent;
    sum->bytes_received += more->bytes_received;
    sum->replays += more->replays;
    sum->failovers += more->failovers;
}

/* iface.c */

/* Fills in where a component's reports go. */
typedef void (*plait_host_binder_t)(plait_uct_host_t *host, const plait_context_t *context,
                                    const plait_uct_component_t *component);

void plait_link_init(plait_worker_t *worker, const plait_link_hooks_t *hooks);

/* Sets the last error. */
plait_status_t plait_ifaces_open(plait_worker_t *worker, plait_host_binder_t bind);
void plait_link_cleanup(plait_worker_t *worker);

/* The open transport of this name, or NULL. */
plait_iface_t *plait_iface_find(plait_worker_t *worker, const char *name);

static inline plait_iface_t *plait_iface_of(plait_uct_host_t *host)
{
    return plait_container_of(host, plait_iface_t, host);
}

static inline unsigned plait_iface_index(const plait_iface_t *iface)
{
    return (unsigned)(iface - link_of(iface->worker)->ifaces);
}

/* The transport whose lanes this component's are, or NULL: a connection manager's may be none's. */
static inline const char *plait_iface_transport(const plait_iface_t *iface)
{
    return iface->component->kind == PLAIT_UCT_CM ? iface->component->transport
                                                  : iface->component->name;
}

/* Makes `polled` anew. */
void plait_ifaces_review(plait_worker_t *worker);

/* Lets the ifaces that have lanes work, and adds up the work done. */
static PLAIT_HOT void plait_ifaces_progress(plait_worker_t *worker, unsigned *work)
{
    if (plait_unlikely(link_of(worker)->lanes_changed)) {
        plait_ifaces_review(worker);
    }
    for (const struct plait_polled *polled = link_of(worker)->polled; polled->progress != NULL;
         polled++) {
        *work += polled->progress(polled->uct);
    }
}

/* Likewise for those that have none. */
void plait_ifaces_progress_idle(plait_worker_t *worker, unsigned *work);

/* Returns for how long the worker may sleep. */
uint64_t plait_ifaces_arm(plait_worker_t *worker);

/* self.c: the transport of a worker's endpoints to itself. A channel is NULL without memory. */
extern const plait_uct_component_t plait_self_component;
plait_uct_lane_t *plait_self_channel(plait_iface_t *iface);

/* What the user has set for this sort of transport, or zero. */
static inline uint64_t plait_iface_chosen_eager_limit(const plait_iface_t *iface)
{
    const plait_settings_t *settings = iface->worker->settings;

    return iface->component->local ? settings->eager_limit_shm : settings->eager_limit_net;
}

#endif
