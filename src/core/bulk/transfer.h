/* bulk/: exchanges with a peer, which end with a DONE record, and the transfers that most are.
 *
 * A transfer moves the bytes of one operation's buffer to another's. Its sink drives it: it asks
 * for the ranges that it lacks, and asks again whenever a lane is lost or doubted. No byte that
 * has landed is written again. This layer owns those ranges, and the choice of how they move and on
 * which lane. With mem/, it is the only one that knows of RDMA or GPUs.
 *
 * This header is what higher layers use, and bulk.h has the inside. */
#ifndef PLAIT_CORE_BULK_TRANSFER_H
#define PLAIT_CORE_BULK_TRANSFER_H

#include "base/contest.h"
#include "base/ranges.h"
#include "core/mem/region.h"
#include "core/order/order.h"

/* The start of any operation that can be in an exchange. */
typedef struct plait_transfer {
    plait_operation_t operation;
    size_t total;            /* bytes to move */
    plait_ranges_t ranges;   /* a sink's missing bytes, or a source's unsent ones */
    plait_lane_map_t lanes;  /* that it should take, or none for any */
    struct plait_rdma *rdma; /* NULL unless a device may move it */
    bool listed;             /* in the worker's exchanges */
    bool source : 1;         /* it answers PULL */
    bool supplied : 1;       /* and has done so, or has pushed */
    bool viewed : 1;         /* a message whose sink can map it; see view.c */
    bool keyed : 1;          /* a sink that has a key to its source's memory */
    bool packed;             /* a sink of DATA records */
    bool bounced;            /* a sink that unpacks `owned` at the end */
    bool copied;             /* its sink has given up reading it by itself */
    bool served;             /* it is a plait_served_t */
    bool exposed;            /* it is a plait_message_source_t, whose memory its sink can read */
    uint8_t exposer;         /* the index of the iface that allows that */
} plait_transfer_t;

/* The two ends of a rendezvous. */
typedef struct plait_message_source {
    plait_transfer_t transfer;
    plait_uct_memory_t *memory;
    size_t chunked; /* the sink reads the rest */
} plait_message_source_t;

typedef struct plait_message_sink {
    plait_transfer_t transfer;
    uint8_t key[PLAIT_UCT_KEY_SIZE]; /* to its source's memory */
    union {
        plait_wire_place_t place; /* while it is viewed */
        struct {                  /* while it is bounced */
            const plait_codec_t *codec;
            void *state;
        };
    };
} plait_message_sink_t;

/* The target's end of a put or get. Its buffer is in a region, which may be unmapped at any time.
 */
typedef struct plait_served {
    plait_transfer_t transfer;
    plait_wire_key_t key;
} plait_served_t;

typedef struct plait_bulk_worker {
    plait_order_worker_t below;
    plait_multimap_t exchanges; /* by id */
    uint64_t last_id;
    size_t locked_early; /* bytes registered for sources before their sinks asked */
    unsigned views;      /* peers' regions that its sessions have mapped; see view.c */
    /* The one hook: the peer has ended an exchange that no operation here has taken up. */
    void (*withdrawn)(plait_session_t *session, uint64_t id);
} plait_bulk_worker_t;

typedef struct plait_bulk_session {
    plait_order_session_t below;
    struct plait_loans *loans; /* NULL until it has had one */
    struct plait_views *views; /* likewise */
} plait_bulk_session_t;

/* How a session takes in buffers that it can also read directly; see reading.c. */
typedef struct plait_reading {
    size_t fed; /* bytes that have come through the lane since it was last served */
    uint64_t starved_since;
    uint64_t starved_round;
    uint64_t idle_since;
    uint64_t timed_to; /* zero while there is nothing to take in */
    bool viewing;      /* that is a message which is viewed */
    /* For each value of that, since a view is several times as fast as a read across processes. */
    struct plait_reading_turn {
        uint64_t ns;
        size_t bytes;
        bool warm; /* the rival has had a turn that did not count */
        plait_contest_t way;
    } turns[2];
} plait_reading_t;

typedef struct plait_bulk_busy {
    plait_busy_t below;
    plait_timer_t pace; /* serves the session again when no lane event will */
    plait_reading_t reading;
} plait_bulk_busy_t;

/* A chunk that is part-way across a lane. */
typedef struct plait_chunk_cursor {
    plait_operation_t *operation; /* NULL once that has ended */
    size_t offset;
} plait_chunk_cursor_t;

typedef struct plait_lane_speed {
    uint32_t bytes_per_ms; /* zero until measured */
    uint32_t least_rtt;
    uint64_t sampled_at;
    uint64_t delivered;
    uint64_t backlog;
} plait_lane_speed_t;

typedef struct plait_bulk_lane {
    plait_connect_lane_t below;
    plait_chunk_cursor_t in;
    plait_chunk_cursor_t out;
    plait_lane_speed_t speed;
    struct plait_lane_work *work; /* NULL until it is given RDMA work */
    bool unreadable;              /* the peer's process cannot be read through it */
} plait_bulk_lane_t;

/* ---- exchange.c ---- */

/* Gives an attached operation the id of a new exchange, which this side starts. */
uint64_t plait_exchange_new_id(plait_operation_t *operation);

/* Has it wait for the peer's DONE, which goes to its type's `answered`. */
void plait_exchange_await(plait_operation_t *operation);

/* Ends the peer's half of exchange `id`. Does nothing for an id that wants no reply, unless it
 * carries a failure, which the peer keeps for its next flush. */
void plait_exchange_answer(plait_session_t *session, uint64_t id, plait_status_t status,
                           unsigned flags);

/* Ends it as PLAIT_ERR_REJECTED, with the application's code. */
void plait_exchange_reject(plait_session_t *session, uint64_t id, uint64_t code);
bool plait_exchange_on_done(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body);

/* ---- Starting a transfer. The operation is attached, and has an id. ---- */

/* source.c: as a source, which waits for PULL unless `push`. */
void plait_transfer_source(plait_operation_t *operation, bool push);

/* Likewise a plait_message_source_t. Returns flags for its MESSAGE, which has `room` left. */
unsigned plait_transfer_offer(plait_operation_t *operation, plait_wire_readable_t *offer,
                              size_t room);

/* view.c: whether the sink of this send could map its buffer. If so, fills in the offer. */
bool plait_view_offer(const plait_operation_t *operation, plait_wire_readable_t *offer);

/* Keeps the view in the offer of message `id`, so that the message need keep only what is before
 * it. */
void plait_views_note(plait_session_t *session, uint64_t id, const plait_wire_readable_t *offer);
void plait_views_cleanup(plait_session_t *session);

/* expose.c: call once the record that announces a put is numbered. */
void plait_transfer_announced(plait_operation_t *operation);

/* sink.c: as the sink of its whole buffer. Unless `ask`, the source starts unasked. */
void plait_transfer_sink(plait_operation_t *operation, bool ask);

/* Likewise a plait_message_sink_t, for a MESSAGE of `length` bytes with these flags, and what it
 * has kept of its offer. */
void plait_transfer_receive(plait_operation_t *operation, size_t length, unsigned flags,
                            const uint8_t *key);

/* transfer.c: comes first for a plait_served_t. */
void plait_transfer_serve(plait_operation_t *operation, plait_wire_key_t key);

/* ---- rdma.c: gets and puts that a device does without their target ---- */

/* Whether a put with this key would be, if it started now. */
bool plait_offload_writes(const plait_session_t *session, const plait_rkey_t *rkey, size_t length);

/* Keeps what a new get or put needs of its key. */
void plait_offload_prepare(plait_operation_t *operation, const plait_rkey_t *rkey, bool writes);

/* Starts it, if it can be done so. If that fails later, the operation returns to the queue. */
bool plait_offload_start(plait_operation_t *operation, const plait_wire_extent_t *extents);

/* ---- bulk.c ---- */

/* Takes the operation out of its exchange, and stops every lane and device from touching its
 * buffer. */
void plait_transfer_stop(plait_operation_t *operation);

/* For the `release` and the `abort` of any type with a buffer. */
plait_status_t plait_transfer_release(plait_operation_t *operation, plait_status_t status);
void plait_transfer_abort(plait_operation_t *operation, plait_status_t status);

/* Moves what can be moved now, and writes the session's records. Returns the work done. */
unsigned plait_bulk_run(plait_session_t *session);

void plait_bulk_init(plait_worker_t *worker,
                     void (*withdrawn)(plait_session_t *session, uint64_t id));
void plait_bulk_cleanup(plait_worker_t *worker);
bool plait_bulk_is_under_way(const plait_worker_t *worker);

/* The session has ended, or is about to become idle. */
void plait_bulk_rest(plait_session_t *session);

/* Whether a transfer could only go as chunks on one lane. */
static inline bool plait_transfer_is_confined(const plait_session_t *session)
{
    return connect_of(session)->offloading == 0 &&
           !plait_lane_map_has_several(connect_of(session)->bulk);
}

#endif
