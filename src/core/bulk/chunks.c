/* Chunks: pieces of a transfer that travel as frames, between the users' buffers and any lane. */
#include "base/minmax.h"
#include "core/bulk/rdma.h"

#define MOST_CHUNK ((size_t)1 << 20)
#define CHUNK_MS 2
#define RING_CHUNK ((size_t)32 << 10)
#define LEAST_RING_CHUNK ((size_t)4 << 10)
#define SINK_PIECES 64 /* a read pays for each that it is offered, and seldom fills more */

/* ---- Receiving ---- */

bool plait_chunk_begins(plait_lane_t *lane, uint64_t id, uint64_t offset)
{
    plait_operation_t *operation = plait_exchange_find(lane->session, id);
    size_t length = lane->payload_due;

    bulk_of(lane)->in = (plait_chunk_cursor_t){.offset = offset};
    if (operation == NULL) {
        return true;
    }
    if (!plait_transfer_is_sink(operation) || plait_rdma_is_unasked(operation) ||
        bulk_of(operation)->packed || length > plait_excess(bulk_of(operation)->total, offset)) {
        return false;
    }
    bulk_of(lane)->in.operation = operation;
    plait_buffer_prefetch(&operation->buffer, offset, length);
    if (operation->stage == PLAIT_STAGE_READING) {
        plait_reading_fed(operation, offset, length);
    }
    return true;
}

/* The sink of the chunk's next bytes, locked, or NULL if they are not wanted. Lowers `*length` to
 * where that changes. */
static plait_operation_t *lock_sink(plait_lane_t *lane, size_t *length)
{
    plait_operation_t *operation = bulk_of(lane)->in.operation;

    return operation != NULL &&
                   plait_ranges_has(&bulk_of(operation)->ranges, bulk_of(lane)->in.offset,
                                    length) &&
                   plait_transfer_lock(operation)
               ? operation
               : NULL;
}

static void advance_chunk(plait_lane_t *lane, plait_operation_t *locked, size_t length)
{
    size_t offset = bulk_of(lane)->in.offset;

    bulk_of(lane)->in.offset += length;
    plait_lane_consume(lane, length);
    if (lane->payload_due == 0) {
        bulk_of(lane)->in.operation = NULL;
    }
    if (locked != NULL) {
        plait_transfer_unlock(locked);
        if (length > 0) {
            plait_transfer_landed(locked, offset, length);
        }
    }
}

size_t plait_chunk_arrives(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    plait_operation_t *operation = lock_sink(lane, &length);

    if (operation != NULL) {
        plait_buffer_write(&operation->buffer, bulk_of(lane)->in.offset, data, length);
    }
    advance_chunk(lane, operation, length);
    return length;
}

unsigned plait_chunk_room(plait_uct_lane_t *uct, struct iovec *iov, unsigned capacity)
{
    plait_lane_t *lane = uct->owner;
    size_t length = lane->payload_due;
    plait_operation_t *operation =
        capacity > 0 && !plait_lane_is_encrypted(lane) ? lock_sink(lane, &length) : NULL;

    if (operation == NULL) {
        return 0;
    }
    unsigned count = plait_buffer_room(&operation->buffer, bulk_of(lane)->in.offset, &length, iov,
                                       (unsigned)plait_min(capacity, SINK_PIECES));

    if (count == 0) {
        plait_transfer_unlock(operation);
    }
    return count;
}

void plait_chunk_landed(plait_uct_lane_t *uct, size_t length)
{
    plait_lane_t *lane = uct->owner;

    lane->counters->bytes_received += length;
    plait_buffer_used(&bulk_of(lane)->in.operation->buffer, length);
    advance_chunk(lane, bulk_of(lane)->in.operation, length);
}

/* ---- Sending ---- */

/* Whether a GPU could not give a locked source's bytes, which ends the operation. */
static bool has_failed(plait_operation_t *source)
{
    plait_status_t status = plait_buffer_failure(&source->buffer);

    if (status != PLAIT_OK) {
        plait_transfer_unlock(source);
        plait_transfer_fail(source, status);
    }
    return status != PLAIT_OK;
}

/* Writes as much of the chunk as one call can name. */
void plait_chunk_leaves(plait_lane_t *lane)
{
    struct iovec iov[PLAIT_UCT_MAX_IOV];
    plait_operation_t *source = bulk_of(lane)->out.operation;
    size_t length = lane->payload_unsent;

    if (!plait_transfer_lock(source)) {
        return;
    }
    unsigned count = plait_buffer_slice(&source->buffer, bulk_of(lane)->out.offset, &length,
                                        iov + 1, PLAIT_UCT_MAX_IOV - 1);

    if (has_failed(source)) {
        return;
    }
    size_t taken = plait_lane_write_chunk(lane, iov, count, length);

    plait_buffer_used(&source->buffer, taken);
    plait_transfer_unlock(source);
    bulk_of(lane)->out.offset += taken;
    bulk_of(lane)->out.operation = lane->payload_unsent > 0 ? source : NULL;
}

/* A lane has taken the source's next bytes. */
static void advance_source(plait_operation_t *source, size_t length)
{
    uint64_t start = bulk_of(source)->ranges.items[0].start;

    plait_ranges_remove(&bulk_of(source)->ranges, start, start + length);
    if (plait_transfer_is_on_offer(bulk_of(source))) {
        ((plait_message_source_t *)source)->chunked += length;
    }
    if (bulk_of(source)->ranges.count == 0) {
        plait_operation_move(source, PLAIT_STAGE_AWAITING);
    }
}

static plait_wire_chunk_t chunk_header(const plait_operation_t *source, size_t length)
{
    return (plait_wire_chunk_t){.frame = {.length = (uint32_t)(sizeof(plait_wire_chunk_t) + length),
                                          .type = PLAIT_FRAME_CHUNK},
                                .id = source->id ^ 1,
                                .offset = bulk_of(source)->ranges.items[0].start};
}

static size_t copy_chunk(plait_lane_t *lane, plait_operation_t *source, size_t length)
{
    const size_t header = sizeof(plait_wire_chunk_t);
    size_t most = header + plait_even_share(length, RING_CHUNK);
    uint8_t *room = plait_lane_reserve(lane, header + plait_min(length, LEAST_RING_CHUNK), &most);

    if (room == NULL || !plait_transfer_lock(source)) {
        return 0;
    }
    length = most - header;
    plait_buffer_prefetch(&source->buffer, bulk_of(source)->ranges.items[0].start, length);
    *(plait_wire_chunk_t *)room = chunk_header(source, length);
    plait_lane_fill(lane, &source->buffer, bulk_of(source)->ranges.items[0].start, room + header,
                    length);
    if (has_failed(source)) {
        return 0;
    }
    plait_transfer_unlock(source);
    plait_lane_commit(lane, most);
    advance_source(source, length);
    return length;
}

static size_t send_chunk(plait_lane_t *lane, plait_operation_t *source, size_t limit)
{
    plait_range_t next = bulk_of(source)->ranges.items[0];
    size_t length = plait_min(next.end - next.start, limit);

    if (plait_lane_is_ring(lane)) {
        return copy_chunk(lane, source, length);
    }
    const plait_wire_chunk_t header = chunk_header(source, length);

    plait_lane_note_chunk(lane);
    plait_buffer_prefetch(&source->buffer, next.start, length);
    bulk_of(lane)->out = (plait_chunk_cursor_t){source, next.start};
    advance_source(source, length);
    plait_lane_send_chunk(lane, &header);
    return length;
}

/* A frame that has begun must be finished, so the rest of it is copied. Where the memory is gone,
 * any filling would pass for data, and the lane is broken instead. */
static void forget_output(plait_lane_t *lane, plait_operation_t *source)
{
    size_t length = lane->payload_unsent;

    bulk_of(lane)->out.operation = NULL;
    if (plait_lane_recall_chunk(lane)) {
        return;
    }
    if (bulk_of(source)->served &&
        plait_region_lock(source->worker->context, plait_served_key(source)) == NULL) {
        plait_lane_drop(lane, PLAIT_OK, "a region was unmapped while it was being sent");
        return;
    }
    uint8_t *rest = plait_lane_keep_chunk(lane);
    bool copied = rest != NULL &&
                  plait_buffer_read(&source->buffer, bulk_of(lane)->out.offset, rest, length) > 0;

    plait_transfer_unlock(source);
    if (!copied) {
        plait_lane_drop(lane, PLAIT_ERR_NO_MEMORY, "the rest of a chunk could not be copied");
    }
}

void plait_chunks_forget(plait_operation_t *operation)
{
    plait_session_t *session = operation->session;

    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_lane_t *lane = plait_session_lane(session, slot);

        if (bulk_of(lane)->in.operation == operation) {
            bulk_of(lane)->in.operation = NULL;
        }
        if (bulk_of(lane)->out.operation == operation) {
            forget_output(lane, operation);
        }
    }
}

/* ---- The mover ---- */

/* One lane is simply kept full, and needs no measuring. */
static bool is_spread(const plait_session_t *session)
{
    return plait_lane_map_has_several(connect_of(session)->bulk);
}

static void begin_turn(plait_turn_t *turn)
{
    plait_session_t *session = turn->session;

    if (!is_spread(session)) {
        return;
    }
    uint64_t now = plait_clock();

    plait_lane_map_for_each (slot, connect_of(session)->bulk) {
        plait_speed_measure(plait_session_lane(session, slot), now);
    }
    /* Counts only as far as makes a difference. */
    turn->waiting = 0;
    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_SOURCING)) {
        const plait_ranges_t *ranges = &bulk_of(plait_operation_at(link))->ranges;

        turn->waiting += ranges->items[ranges->count - 1].end - ranges->items[0].start;
        if (turn->waiting > 64 * PLAIT_TURN_BYTES) {
            break;
        }
    }
}

static plait_lane_map_t lanes_for(plait_operation_t *source)
{
    return plait_session_bulk_lanes(source->session);
}

/* Records go first on their carrier, and never inside a chunk. */
static uint64_t backlog_of(plait_lane_t *lane, const plait_turn_t *turn)
{
    const plait_records_t *records = &turn->session->records;
    const plait_lane_speed_t *speed = &bulk_of(lane)->speed;
    uint64_t lead = plait_speed_per_ms(lane) * (PLAIT_LEAD_MS + speed->least_rtt / (PLAIT_MS / 2));

    return !plait_lane_is_between_frames(lane) ||
                   (records->carrier == lane && records->unsent > 0) ||
                   (is_spread(turn->session) && speed->backlog >= plait_max(lead, PLAIT_LEAST_LEAD))
               ? PLAIT_LANE_FULL
               : speed->backlog;
}

/* Large chunks save system calls, but no more than lets all lanes finish together. */
static size_t share_of(const plait_lane_t *lane, const plait_turn_t *turn)
{
    uint64_t own = plait_speed_per_ms(lane);
    uint64_t work = turn->waiting;
    uint64_t speed = 1;

    plait_lane_map_for_each (slot, turn->lanes) {
        work += bulk_of(plait_session_lane(turn->session, slot))->speed.backlog;
        speed += plait_speed_per_ms(plait_session_lane(turn->session, slot));
    }
    uint64_t fair =
        plait_excess(plait_min(work, UINT32_MAX) * own / speed, bulk_of(lane)->speed.backlog);
    uint64_t chunk = plait_min(plait_min(fair, own * CHUNK_MS), MOST_CHUNK);

    return (chunk / PLAIT_LEAST_PIECE + (chunk < MOST_CHUNK)) * PLAIT_LEAST_PIECE;
}

static size_t move(plait_operation_t *source, plait_lane_t *lane, plait_turn_t *turn)
{
    if (!is_spread(turn->session)) {
        return send_chunk(lane, source, MOST_CHUNK);
    }
    size_t length = send_chunk(lane, source, share_of(lane, turn));

    bulk_of(lane)->speed.backlog += length;
    return length;
}

/* A lane that is far enough ahead reports nothing when it no longer is. */
static unsigned end_turn(plait_session_t *session)
{
    if (!is_spread(session)) {
        return 0;
    }
    uint64_t due = plait_stage_is_empty(session, PLAIT_STAGE_SOURCING)
                       ? PLAIT_NEVER
                       : plait_clock() + PLAIT_MOST_PACE_US * PLAIT_US;

    plait_lane_map_for_each (slot, connect_of(session)->bulk) {
        due = plait_min(due, plait_speed_follow(plait_session_lane(session, slot)));
    }
    if (due != PLAIT_NEVER) {
        plait_schedule_again(session, due);
    }
    return 0;
}

const plait_mover_t plait_chunk_mover = {.stage = PLAIT_STAGE_SOURCING,
                                         .lanes = lanes_for,
                                         .backlog = backlog_of,
                                         .move = move,
                                         .begin = begin_turn,
                                         .end = end_turn};
