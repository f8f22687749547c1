/* The inside of bulk/, and what worker/ wires to the lower layers.
 *
 * A transfer waits in the stage of the mover that will move it. schedule.c gives each mover its
 * turn: it goes through the transfers, oldest first, and picks a lane for each piece.
 *
 *   chunks.c   the source writes frames, on any lane
 *   source.c   the source's codec packs records
 *   reading.c  the sink reads the source's process
 *   loan.c     the sink's GPU copies what the source's lends
 *   work.c     an RDMA device reads or writes */
#ifndef PLAIT_CORE_BULK_BULK_H
#define PLAIT_CORE_BULK_BULK_H

#include "core/bulk/transfer.h"

#define bulk_of(handle)                                                                            \
    _Generic(*(handle), PLAIT_PART(handle, plait_worker_t, plait_bulk_worker_t),                   \
             PLAIT_PART(handle, plait_session_t, plait_bulk_session_t),                            \
             PLAIT_PART(handle, plait_busy_t, plait_bulk_busy_t),                                  \
             PLAIT_PART(handle, plait_lane_t, plait_bulk_lane_t),                                  \
             PLAIT_PART(handle, plait_operation_t, plait_transfer_t))

static inline plait_bulk_busy_t *plait_bulk_busy(const plait_session_t *session)
{
    return bulk_of(op_of(session)->busy);
}

/* ---- schedule.c ---- */

/* One mover's turn, for one session. */
typedef struct plait_turn {
    plait_session_t *session;
    size_t budget;          /* bytes that it may still move */
    uint64_t waiting;       /* bytes that it has to, if it knows */
    plait_lane_map_t lanes; /* that the present transfer may take */
} plait_turn_t;

typedef struct plait_mover {
    plait_stage_t stage;
    /* The lanes on which it could move more of a transfer. With none it may hand the transfer on.
     */
    plait_lane_map_t (*lanes)(plait_operation_t *operation);
    /* The bytes that a lane has yet to move, or PLAIT_LANE_FULL if it should take no more now. */
    uint64_t (*backlog)(plait_lane_t *lane, const plait_turn_t *turn);
    /* Moves one piece, and returns its length. Zero means that this lane cannot, for now. */
    size_t (*move)(plait_operation_t *operation, plait_lane_t *lane, plait_turn_t *turn);
    /* Optional. The first is called only if it has transfers. The second returns the work done. */
    void (*begin)(plait_turn_t *turn);
    unsigned (*end)(plait_session_t *session);
} plait_mover_t;

#define PLAIT_LANE_FULL UINT64_MAX
#define PLAIT_TURN_BYTES ((size_t)2 << 20)
#define PLAIT_LEAST_PIECE ((size_t)16 << 10) /* of a transfer that is spread over lanes */

extern const plait_mover_t plait_chunk_mover;
extern const plait_mover_t plait_packing_mover;
extern const plait_mover_t plait_reading_mover;
extern const plait_mover_t plait_rdma_mover;

/* Returns the work done. */
unsigned plait_schedule(plait_session_t *session, const plait_mover_t *mover);

/* Has the session served at that time, unless something else does so sooner. */
void plait_schedule_again(plait_session_t *session, uint64_t when);

/* The `lanes` of a mover that needs the lane which carries the records. */
plait_lane_map_t plait_schedule_on_carrier(plait_operation_t *operation);

/* ---- speed.c ---- */

#define PLAIT_LEAD_MS 8 /* for which a lane is kept ahead of the wire */
#define PLAIT_LEAST_LEAD ((size_t)128 << 10)
#define PLAIT_MOST_PACE_US 1000 /* between looks at a lane with a backlog */

/* A device's nominal speed says little about the path, so every lane starts modestly. */
static inline uint64_t plait_speed_per_ms(const plait_lane_t *lane)
{
    uint32_t measured = bulk_of(lane)->speed.bytes_per_ms;

    return measured != 0 ? measured : PLAIT_LEAST_LEAD / PLAIT_LEAD_MS;
}

static inline uint64_t plait_speed_time_us(const plait_lane_t *lane, uint64_t bytes)
{
    return bytes * 1000 / plait_speed_per_ms(lane);
}

void plait_speed_measure(plait_lane_t *lane, uint64_t now);

/* Measures a lane with a backlog if it is time, and returns when to call this again. */
uint64_t plait_speed_follow(plait_lane_t *lane);

/* ---- steer.c and affinity.c ---- */

typedef struct plait_wish {
    plait_lane_map_t lanes;
    bool strong; /* a GPU's, which wins over host memory's */
} plait_wish_t;

/* The lanes nearest to the operation's memory, which it has opened if need be. May number a record.
 */
plait_wish_t plait_steer_wish(plait_operation_t *operation);

/* Likewise, for a source: those that suit its own memory and its sink's. */
plait_lane_map_t plait_steer_agree(plait_operation_t *operation, plait_wish_t theirs);

/* Those of `lanes` that the operation should take: not none, unless there are none. */
plait_lane_map_t plait_steer(const plait_operation_t *operation, plait_lane_map_t lanes);

/* Those of the candidate slots whose local device is nearest to the buffer's memory, chosen within
 * each transport. All of them when nothing is known or it makes no difference. A device with no
 * candidate counts as failed, so that other cards go before the other ports of its own. */
plait_lane_map_t plait_lanes_nearest(const plait_session_t *session, const plait_buffer_t *buffer,
                                     plait_lane_map_t candidates);

/* ---- exchange.c ---- */

/* Makes the operation's plait_transfer_t valid, unless it is. */
plait_transfer_t *plait_transfer_prepare(plait_operation_t *operation);

/* Lets the peer's records and chunks find the operation by its id, until it is closed. */
void plait_exchange_open(plait_operation_t *operation);
void plait_exchange_close(plait_operation_t *operation);
plait_operation_t *plait_exchange_find(plait_session_t *session, uint64_t id);

/* Tells the peer that an operation is ending early, if it is in an exchange. */
void plait_exchange_withdraw(plait_operation_t *operation);

/* ---- transfer.c ---- */

/* Brackets each access to an operation's buffer. On false its region is gone and the operation has
 * ended. */
bool plait_transfer_lock(plait_operation_t *operation);
void plait_transfer_unlock(plait_operation_t *operation);

/* Ends a transfer whose buffer a GPU could not copy. */
void plait_transfer_fail(plait_operation_t *operation, plait_status_t status);

static inline bool plait_transfer_is_sink(const plait_operation_t *operation)
{
    return operation->stage >= PLAIT_STAGE_SINKING && operation->stage <= PLAIT_STAGE_MOVING;
}

void plait_transfer_begin(plait_operation_t *operation, size_t total, plait_stage_t stage);

/* Ends a transfer with `status`, and the peer's half with `answer`. */
void plait_transfer_refuse(plait_operation_t *operation, plait_status_t status,
                           plait_status_t answer);

static inline plait_wire_key_t plait_served_key(const plait_operation_t *operation)
{
    return ((const plait_served_t *)operation)->key;
}

/* ---- sink.c ---- */

/* Makes the operation the sink of `total` bytes, and asks for nothing. */
void plait_transfer_expect(plait_operation_t *operation, size_t total);

/* Records that missing bytes have landed. False if that has ended the transfer. */
bool plait_transfer_landed(plait_operation_t *operation, size_t offset, size_t length);

/* Asks again for all that the sinks lack. */
void plait_transfers_resume(plait_session_t *session);

/* Asks for all that a sink lacks, after which it does not read; or for one more range. */
void plait_transfer_pull_all(plait_operation_t *operation);
void plait_transfer_pull_more(plait_operation_t *operation, size_t offset, size_t length);

bool plait_transfer_on_data(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body);

/* ---- source.c ---- */

bool plait_transfer_on_pull(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body);

/* ---- chunks.c ---- */

/* link/'s hooks, and a component's reports. */
bool plait_chunk_begins(plait_lane_t *lane, uint64_t id, uint64_t offset);
size_t plait_chunk_arrives(plait_lane_t *lane, const uint8_t *data, size_t length);
void plait_chunk_leaves(plait_lane_t *lane);
unsigned plait_chunk_room(plait_uct_lane_t *uct, struct iovec *iov, unsigned capacity);
void plait_chunk_landed(plait_uct_lane_t *uct, size_t length);

/* Stops every lane's chunks from touching the buffer of an operation that is ending. */
void plait_chunks_forget(plait_operation_t *operation);

/* ---- reading.c ---- */

/* The lane that can read the peer's buffers, or NULL. */
static inline plait_lane_t *plait_reading_lane(const plait_session_t *session)
{
    plait_lane_t *lane = session->records.carrier;

    return lane != NULL && lane->ops->read != NULL && !bulk_of(lane)->unreadable ? lane : NULL;
}

/* Whether it is a plait_message_source_t whose sink may read it, one way or another. */
static inline bool plait_transfer_is_on_offer(const plait_transfer_t *transfer)
{
    return transfer->exposed || (transfer->viewed && transfer->source);
}

/* view.c: copies some of a viewed sink's bytes. False if the copy does not count, or has failed. */
bool plait_view_read(plait_operation_t *operation, const plait_lane_t *lane, plait_range_t range);

/* A chunk begins to arrive for a sink that also reads. */
void plait_reading_fed(plait_operation_t *operation, size_t offset, size_t length);

/* ---- bulk.c: connect/'s hooks, and the rest of the wiring ---- */

void plait_bulk_lane_closing(plait_lane_t *lane, bool deliver);
void plait_bulk_stop_sources(plait_session_t *session);
void plait_bulk_lane_dropped(plait_lane_t *lane);
void plait_bulk_lane_freed(plait_lane_t *lane);
void plait_bulk_renumbered(plait_session_t *session, const uint8_t *numbers);
void plait_bulk_reviewed(plait_session_t *session);

/* Fills in the reports and the fabric that a component has for this layer. */
void plait_bulk_bind(plait_uct_host_t *host, const plait_context_t *context,
                     const plait_uct_component_t *component);

/* work.c: takes what it can off a lane that stays open. False if an operation still waits there. */
bool plait_work_leave(plait_lane_t *lane);

/* expose.c */
bool plait_transfer_on_expose(plait_session_t *session, const plait_frame_t *frame,
                              plait_bytes_t body);
bool plait_transfer_on_was_read(plait_session_t *session, const plait_frame_t *frame,
                                plait_bytes_t body);

#endif
