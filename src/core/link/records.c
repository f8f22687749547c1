/* The sending half of the record stream. */
#include "core/link/records.h"
#include "base/minmax.h"

#define WINDOW ((size_t)4 << 20)         /* unacknowledged bytes, past which operations wait */
#define UNSENT_LIMIT ((size_t)256 << 10) /* and bytes that no lane has taken */
#define GATHER_LIMIT ((size_t)192 << 10) /* held back to share one write */
#define SURE_BYTES ((size_t)16 << 10)    /* what any stream takes when nothing else is in it */
#define FLOOD_RECORDS 16                 /* short ones, which make a burst long */
#define WRITE_BLOCKS 32
#define BLOCK_CAPACITY (PLAIT_BLOCK_SIZE - sizeof(plait_record_block_t))

_Static_assert(PLAIT_MAX_RECORD <= BLOCK_CAPACITY, "a block holds any record");

/* A number from its low half, given that it is no later than the last. */
static uint64_t widen(const plait_records_t *records, uint32_t low)
{
    return records->numbered - (uint32_t)((uint32_t)records->numbered - low);
}

static const plait_frame_t *frame_at(const plait_record_block_t *block, size_t offset)
{
    return (const plait_frame_t *)(block->data + offset);
}

static plait_record_block_t *first_block(plait_records_t *records)
{
    return (plait_record_block_t *)records->first;
}

/* Records are kept anyway, so in a block that the carrier lends they are copied only once. */
static plait_record_block_t *new_block(plait_session_t *session, size_t length)
{
    const plait_lane_t *lane = session->records.carrier;
    size_t size = 0;
    void *lent = lane != NULL && lane->ops->lend != NULL && length <= PLAIT_MAX_FRAME
                     ? lane->ops->lend(lane->uct, &size)
                     : NULL;
    plait_record_block_t *block =
        lent != NULL ? lent : plait_pool_get(&link_of(session->worker)->block_pool);

    if (lent != NULL) {
        *block = (plait_record_block_t){.give_back = lane->ops->give_back,
                                        .capacity = (uint32_t)(size - sizeof *block)};
    } else if (block != NULL) {
        *block = (plait_record_block_t){.capacity = BLOCK_CAPACITY};
    }
    return block;
}

/* Room at the end of a chain of blocks, which grows if need be. */
static uint8_t *chain_room(plait_session_t *session, plait_record_block_t **head,
                           plait_record_block_t **tail, size_t length)
{
    if (*tail == NULL || (*tail)->used + length > (*tail)->capacity) {
        plait_record_block_t *block = first_block(&session->records);

        if (tail == &session->records.tail && *tail == NULL &&
            length <= PLAIT_FIRST_BLOCK_CAPACITY) {
            *block = (plait_record_block_t){.capacity = PLAIT_FIRST_BLOCK_CAPACITY};
        } else {
            block = new_block(session, length);
        }
        if (block == NULL) {
            return NULL;
        }
        *(*tail != NULL ? &(*tail)->next : head) = block;
        *tail = block;
    }
    return (*tail)->data + (*tail)->used;
}

/* Frees the sent blocks up to record `seq`. */
static void release(plait_session_t *session, uint64_t seq)
{
    plait_records_t *records = &session->records;

    while (records->head != records->cursor && records->head->last_seq <= seq) {
        plait_record_block_t *block = records->head;

        records->head = block->next;
        records->kept -= block->used;
        if (block->give_back != NULL) {
            block->give_back((uint8_t *)block);
        } else if (block != first_block(records)) {
            plait_pool_put(&link_of(session->worker)->block_pool, block);
        }
    }
    if (records->head == NULL) {
        records->tail = NULL;
    }
}

static void advance(plait_records_t *records, size_t length)
{
    records->unsent -= length;
    records->cursor_offset += length;
    while (records->cursor != NULL && records->cursor_offset >= records->cursor->used) {
        records->written = plait_max(records->written, records->cursor->last_seq);
        records->cursor_offset -= records->cursor->used;
        records->cursor = records->cursor->next;
    }
}

static uint8_t *begin_in_ring(plait_records_t *records, size_t length)
{
    size_t most = sizeof(plait_frame_t) + length;
    uint8_t *room = plait_lane_reserve(records->ring, most, &most);

    records->in_ring = true;
    return room != NULL ? room + sizeof(plait_frame_t) : NULL;
}

static uint8_t *begin_in_block(plait_session_t *session, size_t length)
{
    plait_records_t *records = &session->records;

    records->ring = NULL;
    records->in_ring = false;
    if (session->status != PLAIT_OK) {
        return NULL;
    }
    release(session, 0); /* a block whose room was dropped may not stay empty amid the chain */
    uint8_t *room =
        chain_room(session, &records->head, &records->tail, sizeof(plait_frame_t) + length);

    if (room == NULL) {
        plait_session_out_of_memory(session);
        return NULL;
    }
    return room + sizeof(plait_frame_t);
}

uint8_t *plait_record_begin(plait_session_t *session, size_t length)
{
    uint8_t *body = session->records.ring != NULL ? begin_in_ring(&session->records, length) : NULL;

    return body != NULL ? body : begin_in_block(session, length);
}

/* The most that the carrier has unacknowledged, once it has taken one more record. */
static size_t in_flight_with(const plait_records_t *records, size_t length)
{
    size_t overhead = records->carrier != NULL ? plait_lane_overhead(records->carrier) : 0;

    return records->kept + length + overhead * (records->numbered - records->acked + 1);
}

static PLAIT_APART uint8_t *begin_for_stream(plait_session_t *session, size_t length)
{
    plait_records_t *records = &session->records;
    plait_lane_t *lane = records->carrier;

    if (lane == NULL || plait_lane_is_ring(lane) || records->unsent > 0 ||
        records->burst_round == session->worker->round ||
        in_flight_with(records, length) > SURE_BYTES || !plait_lane_flush(lane) ||
        !plait_lane_takes(lane, sizeof(plait_frame_t) + length)) {
        return NULL;
    }
    return begin_in_block(session, length);
}

PLAIT_HOT uint8_t *plait_record_begin_now(plait_session_t *session, size_t length)
{
    return plait_likely(session->records.ring != NULL) ? begin_in_ring(&session->records, length)
                                                       : begin_for_stream(session, length);
}

void plait_records_make_way(plait_session_t *session, size_t length)
{
    plait_records_t *records = &session->records;

    if (in_flight_with(records, length) > SURE_BYTES / 2 && records->unsent == 0 &&
        records->acked >= records->asked && records->acked < records->numbered) {
        records->declined = true;
        plait_session_wake(session);
    }
}

PLAIT_HOT void plait_record_end(plait_session_t *session, uint8_t *body, size_t length,
                                plait_frame_type_t type, unsigned flags, unsigned aux)
{
    plait_records_t *records = &session->records;
    length += sizeof(plait_frame_t);
    uint64_t seq = plait_record_number(records, body - sizeof(plait_frame_t),
                                       plait_frame_word(length, type, flags, aux));

    if (plait_likely(records->in_ring)) {
        records->written = seq;
        plait_lane_commit(records->ring, length);
        return;
    }
    if (records->cursor == NULL) {
        records->cursor = records->tail;
        records->cursor_offset = records->tail->used;
    }
    records->tail->used += (uint32_t)length;
    records->tail->last_seq = seq;
    records->kept += length;
    records->unsent += length;
}

void plait_records_dispatch(plait_session_t *session)
{
    if (session->records.unsent > 0 && session->worker->phase == PLAIT_WORKER_OUTSIDE) {
        plait_records_write(session);
    }
    if (session->records.unsent > 0) {
        plait_session_wake(session);
    }
}

void plait_record_send(plait_session_t *session, plait_frame_type_t type, unsigned flags,
                       unsigned aux, uint64_t word)
{
    uint8_t *body = plait_record_begin(session, sizeof word);

    if (body != NULL) {
        memcpy(body, &word, sizeof word);
        plait_record_end(session, body, sizeof word, type, flags, aux);
        plait_records_dispatch(session);
    }
}

bool plait_records_have_room(const plait_records_t *records)
{
    return records->ring != NULL ||
           (records->carrier != NULL && !plait_lane_is_ring(records->carrier) &&
            records->unsent < UNSENT_LIMIT && records->kept < WINDOW);
}

static void write_to_ring(plait_session_t *session, plait_lane_t *lane)
{
    plait_records_t *records = &session->records;

    while (records->unsent > 0) {
        const plait_frame_t *frame = frame_at(records->cursor, records->cursor_offset);
        size_t length = frame->length;
        size_t most = length;
        uint8_t *room = plait_lane_reserve(lane, length, &most);

        if (room == NULL) {
            break;
        }
        memcpy(room, frame, length);
        plait_lane_commit(lane, length);
        records->written = plait_max(records->written, widen(records, frame->seq));
        advance(records, length);
    }
    release(session, UINT64_MAX);
    records->ring = records->unsent == 0 && session->status == PLAIT_OK ? lane : NULL;
}

static void write_to_stream(plait_records_t *records, plait_lane_t *lane)
{
    while (records->unsent > 0 && !lane->blocked) {
        struct iovec iov[WRITE_BLOCKS];
        size_t offset = records->cursor_offset;
        size_t length = 0;
        unsigned count = 0;

        for (plait_record_block_t *block = records->cursor; block != NULL && count < WRITE_BLOCKS;
             block = block->next, offset = 0) {
            iov[count] = (struct iovec){block->data + offset, block->used - offset};
            length += iov[count++].iov_len;
        }
        size_t taken = plait_lane_write(lane, iov, count, length);

        advance(records, taken);
        records->torn = taken < length && (taken > 0 || records->torn);
    }
}

static PLAIT_HOT void report_advance(plait_session_t *session)
{
    if (session->records.awaited) {
        link_of(session->worker)->hooks->advanced(session);
    }
}

void plait_records_write(plait_session_t *session)
{
    plait_records_t *records = &session->records;
    plait_lane_t *lane = records->carrier;

    if (lane != NULL && plait_lane_flush(lane)) {
        if (plait_lane_is_ring(lane)) {
            write_to_ring(session, lane);
        } else {
            write_to_stream(records, lane);
        }
    }
    report_advance(session);
}

PLAIT_HOT void plait_records_kick(plait_session_t *session)
{
    plait_records_t *records = &session->records;

    if (records->unsent == 0) {
        return;
    }
    bool begins = records->burst_round != session->worker->round;

    records->declined = false;
    if (begins) {
        plait_records_begin_burst(session);
    }
    if (begins || records->unsent >= GATHER_LIMIT) {
        plait_records_write(session);
    }
    if (records->unsent > 0) {
        records->flooding =
            records->numbered - records->written >= FLOOD_RECORDS && records->unsent < SURE_BYTES;
        plait_session_wake(session);
    }
}

void plait_records_press(plait_session_t *session)
{
    if (!session->records.pressed) {
        plait_records_end_burst(session);
    }
    plait_records_kick(session);
    session->records.pressed = true;
    session->records.flooding = false; /* or a send with no operation would never get a turn */
}

/* Frees what an acknowledgement has released, and wakes what had no room or is closing. */
static PLAIT_APART void follow_ack(plait_session_t *session)
{
    if (session->records.kept >= WINDOW || session->sending != PLAIT_SENDING_OPEN) {
        plait_session_wake(session);
    }
    session->records.written = plait_max(session->records.written, session->records.acked);
    release(session, session->records.acked);
}

PLAIT_HOT bool plait_records_on_ack(plait_session_t *session, uint32_t ack, bool confirms)
{
    plait_records_t *records = &session->records;

    if (ack == (uint32_t)records->confirmed) {
        return true;
    }
    uint32_t behind = (uint32_t)records->numbered - ack;
    uint64_t seq = records->numbered - behind;

    if (behind > records->numbered || behind > INT32_MAX) {
        return false;
    }
    if (seq > records->acked) {
        records->acked = seq;
        if (records->head != NULL || session->sending != PLAIT_SENDING_OPEN) {
            follow_ack(session);
        }
    }
    if (confirms && seq > records->confirmed) {
        records->confirmed = seq;
    }
    report_advance(session);
    return true;
}

static uint64_t count_replays(const plait_records_t *records)
{
    size_t offset = records->cursor_offset;
    uint64_t count = 0;

    for (const plait_record_block_t *block = records->cursor; block != NULL;
         block = block->next, offset = 0) {
        for (; offset < block->used; offset += frame_at(block, offset)->length) {
            count += widen(records, frame_at(block, offset)->seq) <= records->written;
        }
    }
    return count;
}

void plait_records_move(plait_session_t *session, plait_lane_t *lane)
{
    plait_records_t *records = &session->records;

    records->carrier = lane;
    records->ring = NULL;
    records->ack_due = true; /* which tells the peer of the move */
    records->torn = false;
    records->cursor = records->head;
    records->cursor_offset = 0;
    records->unsent = records->kept;
    advance(records, 0);
    while (records->cursor != NULL) {
        const plait_frame_t *frame = frame_at(records->cursor, records->cursor_offset);

        if (widen(records, frame->seq) > records->acked) {
            break;
        }
        advance(records, frame->length);
    }
    release(session, records->acked);
    if (lane != NULL) {
        lane->counters->replays += count_replays(records);
    }
    plait_session_wake(session);
}

/* TLS may have sealed well beyond the record that is torn, so the lane gets all that is unsent. */
bool plait_records_leave(plait_session_t *session)
{
    const plait_records_t *records = &session->records;
    size_t offset = records->cursor_offset;

    if (!records->torn) {
        return true;
    }
    uint8_t *rest = plait_lane_keep_records(records->carrier, records->unsent);

    for (const plait_record_block_t *block = records->cursor; rest != NULL && block != NULL;
         block = block->next, offset = 0) {
        rest = mempcpy(rest, block->data + offset, block->used - offset);
    }
    return rest != NULL;
}

bool plait_records_reclaim(plait_session_t *session, plait_lane_t *lane)
{
    plait_records_t *records = &session->records;
    plait_record_block_t *head = NULL;
    plait_record_block_t *tail = NULL;
    const uint8_t *unread;
    size_t length;

    release(session, 0);
    while ((unread = lane->ops->unread(lane->uct, &length)) != NULL) {
        const plait_frame_t *frame = (const plait_frame_t *)unread;

        /* A handshake's magic never passes for a length. */
        if (length < sizeof *frame || length > PLAIT_MAX_RECORD || frame->length != length ||
            frame->type < PLAIT_RECORD_TAG) {
            continue;
        }
        plait_frame_t *copy = (plait_frame_t *)chain_room(session, &head, &tail, length);

        if (copy == NULL) {
            break;
        }
        memcpy(copy, frame, length);
        copy->length = (uint32_t)length; /* the peer can write the ring */
        tail->used += (uint32_t)length;
        tail->last_seq = widen(records, copy->seq);
        records->kept += length;
    }
    if (tail != NULL) {
        tail->next = records->head;
        records->tail = records->head != NULL ? records->tail : tail;
        records->head = head;
    }
    return unread == NULL;
}

void plait_records_discard(plait_session_t *session)
{
    plait_records_t *records = &session->records;

    records->carrier = NULL;
    records->ring = NULL;
    records->cursor = NULL;
    records->unsent = 0;
    release(session, UINT64_MAX);
}

void plait_records_acknowledge(plait_session_t *session)
{
    plait_records_t *records = &session->records;

    if (plait_unlikely(records->declined)) {
        records->declined = false;
        plait_record_send(session, PLAIT_RECORD_SYNC, PLAIT_SYNC_ACK, 0, 0);
        records->asked = records->numbered;
    }
    if (records->ack_due && records->carrier != NULL && !records->torn &&
        plait_lane_flush(records->carrier) &&
        plait_lane_send_ack(records->carrier, records->ack_needed)) {
        records->ack_due = false;
        records->ack_needed = false;
        records->owed = 0;
    }
}

bool plait_records_review(plait_session_t *session)
{
    plait_records_t *records = &session->records;

    if (records->owed > 0) {
        records->ack_due = true;
        plait_session_wake(session);
    }
    records->watched = records->wrote;
    records->wrote = false;
    return records->watched;
}

void plait_records_check(const plait_session_t *session)
{
    const plait_records_t *records = &session->records;
    size_t kept = 0;

    for (const plait_record_block_t *block = records->head; block != NULL; block = block->next) {
        kept += block->used;
    }
    plait_verify(kept == records->kept && records->unsent <= kept);
    plait_verify(records->confirmed <= records->acked && records->acked <= records->numbered);
    plait_verify(records->written <= records->numbered);
    plait_verify(records->carrier == NULL || records->carrier->state == PLAIT_LANE_LIVE);
    plait_verify(records->ring == NULL ||
                 (records->ring == records->carrier && records->unsent == 0));
}
