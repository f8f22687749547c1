/* The record stream: numbering records, keeping them until acknowledged, and replaying them. */
#ifndef PLAIT_CORE_LINK_RECORDS_H
#define PLAIT_CORE_LINK_RECORDS_H

#include "core/link/session.h"

/* Room for a record's body, which plait_record_end() then numbers. The room may also be dropped.
 * NULL if the session has ended, or is about to for lack of memory. */
uint8_t *plait_record_begin(plait_session_t *session, size_t length);
void plait_record_end(plait_session_t *session, uint8_t *body, size_t length,
                      plait_frame_type_t type, unsigned flags, unsigned aux);

/* Writes the header of the next record, given its first word, and returns its number. */
static inline uint64_t plait_record_number(plait_records_t *records, uint8_t *frame, uint64_t word)
{
    plait_wire_word_t *header = (plait_wire_word_t *)frame;
    uint64_t seq = ++records->numbered;
    uint64_t ack = records->executed;

    records->owed = 0;
    header[0].value = word;
    header[1].value = (uint32_t)seq | ack << 32;
    return seq;
}

/* The most payload that a message's next record should carry. A long one could not be replayed on
 * the ring of another transport. */
static inline size_t plait_record_payload(const plait_session_t *session)
{
    const plait_lane_t *ring = session->records.ring;

    return ring != NULL && ring->uct->wants_long && link_of(session->worker)->ring_count == 1
               ? PLAIT_LONG_FRAGMENT
               : PLAIT_FRAGMENT;
}

/* plait_buffer_read(), into the end of the record that is being built. */
static inline size_t plait_record_fill(const plait_records_t *records, plait_buffer_t *buffer,
                                       size_t offset, uint8_t *to, size_t length)
{
    return length >= PLAIT_UCT_LEAST_FILL && records->in_ring
               ? plait_lane_fill(records->ring, buffer, offset, to, length)
               : plait_buffer_read(buffer, offset, to, length);
}

/* Like plait_record_begin(), but only if plait_records_write() is then sure to send it. */
uint8_t *plait_record_begin_now(plait_session_t *session, size_t length);

/* Has the next progress call ask for the acknowledgement that plait_record_begin_now() may be
 * waiting for. A caller that posts an operation instead has no need of it, and it would cost the
 * peer a write. */
void plait_records_make_way(plait_session_t *session, size_t length);

/* Sends a control record on its way: at the end of this progress call, or at once outside one. */
void plait_records_dispatch(plait_session_t *session);

/* Numbers and dispatches a control record whose body is one word. */
void plait_record_send(plait_session_t *session, plait_frame_type_t type, unsigned flags,
                       unsigned aux, uint64_t word);

/* Whether an operation may number a record. Control records need not ask. */
bool plait_records_have_room(const plait_records_t *records);

/* Gives the carrier what it will take. */
void plait_records_write(plait_session_t *session);

/* After a post: writes the first of a burst at once, and gathers the rest until progress. */
void plait_records_kick(plait_session_t *session);

/* Likewise for a post that cannot be reported as pending. The first such is written at once even if
 * others have begun the burst. */
void plait_records_press(plait_session_t *session);

/* Takes the acknowledgement in a frame. False if it is of a record that was never numbered. */
bool plait_records_on_ack(plait_session_t *session, uint32_t ack, bool confirms);

/* Makes `lane`, or nothing, the carrier, which starts from the first unacknowledged record. */
void plait_records_move(plait_session_t *session, plait_lane_t *lane);

/* Comes first if the old carrier stays open: gives it a copy of what it must yet write to end on a
 * whole record. False without memory. */
bool plait_records_leave(plait_session_t *session);

/* Takes back what a closing ring has not delivered. False without memory. */
bool plait_records_reclaim(plait_session_t *session, plait_lane_t *lane);

void plait_records_discard(plait_session_t *session);

/* While this is on, the `advanced` hook hears of the stream's progress. */
static inline void plait_records_await(plait_session_t *session, bool awaited)
{
    session->records.awaited = awaited;
}

static inline void plait_records_begin_burst(plait_session_t *session)
{
    session->records.burst_round = session->worker->round;
    session->records.pressed = false;
    session->records.flooding = false;
}

/* The next post's record is written at once, as the first of a burst is. */
static inline void plait_records_end_burst(plait_session_t *session)
{
    session->records.burst_round = UINT64_MAX;
    session->records.flooding = false;
}

/* Before a send, which can be reported as pending. A long burst that goes on after one progress
 * call is a stream, whose first record gains nothing from a write of its own. Now and then it gets
 * one even so, or a send with no operation would never have a turn. */
static inline void plait_records_extend_burst(plait_session_t *session)
{
    plait_records_t *records = &session->records;

    if (records->flooding && records->burst_round + 1 == session->worker->round) {
        if (++records->floods % 16 == 0) {
            records->flooding = false;
            return;
        }
        plait_records_begin_burst(session);
    }
}

/* Has the next progress call acknowledge. */
static inline void plait_records_ack_soon(plait_session_t *session)
{
    session->records.ack_due = true;
    session->records.ack_needed = true;
    plait_session_wake(session);
}

static inline void plait_records_next_call(plait_session_t *session)
{
    session->records.call++;
}

/* Sends the acknowledgement that is due, if the carrier can take it, and asks for one that is
 * wanted. */
void plait_records_acknowledge(plait_session_t *session);

static inline void plait_records_note_traffic(plait_session_t *session)
{
    if (!session->records.watched) {
        session->records.watched = true;
        link_of(session->worker)->hooks->traffic(session);
    }
}

/* Call now and then while there is traffic. Acknowledges what is owed, and returns whether anything
 * has been written since the last call. If not, the `traffic` hook tells of the next write. */
bool plait_records_review(plait_session_t *session);

void plait_records_check(const plait_session_t *session);

/* execute.c: takes one whole frame that is not a chunk. */
void plait_records_execute(plait_lane_t *lane, plait_frame_t frame, plait_bytes_t body);

/* ---- The shortest way over a ring, for records that fit the room that it has ready ---- */

/* Where the next record's frame goes, or NULL. */
static inline uint8_t *plait_short_room(const plait_session_t *session)
{
    return session->records.ring != NULL ? session->records.ring->uct->ready : NULL;
}

/* Writes its header. The caller adds the body and commits it. */
static inline void plait_short_number(plait_session_t *session, uint8_t *frame, uint64_t word)
{
    session->records.written = plait_record_number(&session->records, frame, word);
}

/* Whether the lane is the session's ring, and what comes on it next is a frame. */
static inline bool plait_short_is_open(const plait_lane_t *lane)
{
    return plait_lane_expects_frame(lane) && lane->session->records.ring == lane &&
           lane->session->sending == PLAIT_SENDING_OPEN;
}

/* Takes the second word of a frame's header, if it is the next record's after `uncounted` that have
 * been executed, and acknowledges nothing that anyone waits for. To take it again is harmless. */
static PLAIT_HOT bool plait_short_admit(plait_session_t *session, uint64_t numbers,
                                        size_t uncounted)
{
    plait_records_t *records = &session->records;

    if (plait_unlikely((uint32_t)numbers != (uint32_t)(records->executed + uncounted + 1))) {
        return false;
    }
    uint32_t more = (uint32_t)(numbers >> 32) - (uint32_t)records->confirmed;

    if (plait_likely(more == 0)) {
        return true;
    }
    uint64_t seq = records->confirmed + more;

    if (plait_unlikely(seq > records->numbered || seq < records->acked || records->awaited)) {
        return false;
    }
    records->acked = records->confirmed = seq;
    return true;
}

static inline void plait_short_count(const plait_lane_t *lane, size_t length)
{
    lane->counters->bytes_received += length;
}

static inline void plait_short_executed(plait_session_t *session, size_t count)
{
    session->records.executed += count;
}

/* A record that stops this was dropped, so it must not be acknowledged either. */
static inline bool plait_records_are_taken(const plait_session_t *session)
{
    return session->status == PLAIT_OK && session->sending != PLAIT_SENDING_ABANDONED;
}

#endif
