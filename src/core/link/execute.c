/* The receiving half of the record stream: each number is executed once, and in order. */
#include "base/text.h"
#include "core/link/records.h"

/* Received bytes that earn an acknowledgement of their own. Fewer wait for a record to ride on, or
 * for the next check of the lanes. */
#define ACK_BYTES ((size_t)256 << 10)

/* An honest peer cannot make its answers pile up this high. */
#define KEPT_LIMIT ((size_t)256 << 20)

static void owe(plait_session_t *session, size_t length)
{
    session->records.owed += (uint32_t)length;
    if (session->records.owed >= ACK_BYTES) {
        plait_records_ack_soon(session);
    } else {
        plait_records_note_traffic(session);
    }
}

/* Takes a frame that is not to be executed. None is, once memory has run out. */
static PLAIT_APART bool pass_over(plait_session_t *session, plait_lane_t *lane, plait_frame_t frame,
                                  int32_t ahead)
{
    const plait_link_hooks_t *hooks = link_of(session->worker)->hooks;
    bool abandoned = session->sending == PLAIT_SENDING_ABANDONED;

    if (abandoned && frame.type == PLAIT_RECORD_BYE && (frame.flags & PLAIT_BYE_GONE) != 0) {
        return hooks->records[PLAIT_RECORD_BYE](session, &frame, (plait_bytes_t){0});
    }
    if (abandoned || frame.type == PLAIT_FRAME_ACK) {
        bool valid = plait_records_on_ack(session, frame.ack, false);

        if (valid && frame.type == PLAIT_FRAME_ACK) {
            hooks->acknowledged(lane, frame.flags);
            if ((frame.flags & (PLAIT_ACK_CALL | PLAIT_ACK_ANSWER)) != 0 &&
                lane->state == PLAIT_LANE_LIVE) {
                hooks->signalled(lane, &frame);
            }
        }
        return valid;
    }
    owe(session, frame.length);
    return ahead < 0 || session->status != PLAIT_OK;
}

/* The acknowledgement is taken first: a failure that the record reports is then of an operation
 * after every flush that the acknowledgement completes. */
static PLAIT_HOT bool take(plait_session_t *session, plait_lane_t *lane, const plait_frame_t *frame,
                           plait_bytes_t body)
{
    plait_records_t *records = &session->records;
    int32_t ahead = (int32_t)(frame->seq - (uint32_t)(records->executed + 1));

    if (plait_unlikely(ahead != 0 || frame->type == PLAIT_FRAME_ACK ||
                       !plait_records_are_taken(session))) {
        return pass_over(session, lane, *frame, ahead);
    }
    if (frame->type >= PLAIT_FRAME_TYPES || records->kept > KEPT_LIMIT ||
        !plait_records_on_ack(session, frame->ack, true) ||
        !link_of(session->worker)->hooks->records[frame->type](session, frame, body)) {
        return false;
    }
    records->executed += plait_records_are_taken(session);
    if (!plait_lane_is_ring(lane)) {
        owe(session, frame->length);
    }
    return true;
}

static PLAIT_APART void refuse(plait_lane_t *lane, plait_frame_t frame)
{
    char reason[PLAIT_UCT_TEXT_SIZE];
    plait_text_t text = plait_text(reason, sizeof reason);

    plait_text_add(&text, "it sent a bad frame of type %u, number %u", frame.type, frame.seq);
    plait_lane_hooks(lane)->violated(lane->session, reason);
}

PLAIT_HOT void plait_records_execute(plait_lane_t *lane, plait_frame_t frame, plait_bytes_t body)
{
    if (!take(lane->session, lane, &frame, body)) {
        refuse(lane, frame);
    }
}
