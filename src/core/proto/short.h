/* The shortest way of a message over a ring, with no operation to send it and no arrival to receive
 * it.
 *
 * Each function first makes sure that the general path would do nothing else, and returns false if
 * it would. So each is straight code that keeps next to nothing across a call. */
#ifndef PLAIT_CORE_PROTO_SHORT_H
#define PLAIT_CORE_PROTO_SHORT_H

#include "core/proto/message.h"

enum {
    PLAIT_SHORT_HEAD = sizeof(plait_frame_t) + sizeof(plait_wire_word_t),
    PLAIT_SHORT_BYTES = PLAIT_UCT_SHORT_FRAME - PLAIT_SHORT_HEAD
};

_Static_assert(PLAIT_SHORT_BYTES <= PLAIT_CREDIT_SMALL, "it need leave no reserve");

/* Sends a TAG or AM record from the room that the ring has ready. */
static PLAIT_HOT bool plait_short_send(const plait_ep_t *ep, plait_frame_type_t type, uint64_t tag,
                                       plait_bytes_t header, const void *data, size_t length,
                                       const plait_op_params_t *params, plait_op_t *op)
{
    if (plait_unlikely(
            length > PLAIT_SHORT_BYTES || header.length > PLAIT_SHORT_BYTES - length ||
            length > ep->config->eager_limit || !plait_post_is_plain(data, params) ||
            (params != NULL && (params->flags & (PLAIT_OP_SYNC | PLAIT_OP_RENDEZVOUS)) != 0))) {
        return false;
    }
    plait_session_t *session = plait_ep_clear_way(ep);
    uint8_t *frame = session != NULL ? plait_short_room(session) : NULL;
    size_t total = PLAIT_SHORT_HEAD + header.length + length;

    if (plait_unlikely(frame == NULL)) {
        return false;
    }
    plait_credit_t *credit =
        &proto_of(session)->credit[type == PLAIT_RECORD_TAG ? PLAIT_ACCOUNT_TAG : PLAIT_ACCOUNT_AM];
    uint64_t cost = plait_credit_cost(header.length + length);

    if (plait_unlikely(!plait_credit_is_open(credit, cost))) {
        return false;
    }

    plait_lane_t *lane = session->records.ring;

    credit->left -= cost;
    plait_tally(ep->worker, type == PLAIT_RECORD_TAG ? PLAIT_TALLY_TAG : PLAIT_TALLY_AM, PLAIT_OK);
    plait_op_end(op, params, PLAIT_OK, 0);
    plait_short_number(session, frame, plait_frame_word(total, type, 0, (unsigned)header.length));
    plait_order_note_record(session);
    ((plait_wire_word_t *)(frame + sizeof(plait_frame_t)))->value = tag;
    plait_copy(frame + PLAIT_SHORT_HEAD, header.data, header.length);
    plait_copy(frame + PLAIT_SHORT_HEAD + header.length, data, length);
    plait_lane_commit(lane, total);
    return true;
}

/* The oldest receive that takes the tag, if it is among the first few and all those are plain. */
static PLAIT_HOT plait_operation_t *plait_short_match(const plait_list_t *posted, uint64_t tag,
                                                      size_t length)
{
    plait_list_t *link = posted->next;

    for (unsigned passed = 0; plait_likely(link != posted); link = link->next) {
        plait_operation_t *operation = plait_operation_at(link);

        if (plait_unlikely((operation->flags & PLAIT_OPERATION_PLAIN) == 0)) {
            return NULL;
        }
        if (plait_likely(
                plait_selector_takes_tag(&plait_receive_of(operation)->posted.wants, tag))) {
            if (plait_unlikely(passed > 0)) {
                plait_stat_forget_last(operation);
            }
            return plait_likely(length <= operation->buffer.length) ? operation : NULL;
        }
        if (++passed == PLAIT_FEW_RECEIVES) {
            break;
        }
    }
    return NULL;
}

/* Executes frames while each is the next record, and a TAG for such a receive. Returns how many of
 * the `count`, which is not zero. The ring's writer can change a frame, so words are read once. */
static PLAIT_HOT size_t plait_short_receive(const plait_lane_t *lane,
                                            const plait_uct_frame_t *frames, size_t count)
{
    plait_session_t *session = lane->session;

    if (plait_unlikely(!plait_short_is_open(lane) || session->worker->armed)) {
        return 0;
    }
    plait_worker_t *worker = session->worker;
    plait_credit_t *credit = &proto_of(session)->credit[PLAIT_ACCOUNT_TAG];
    const int64_t spare = plait_credit_spare(credit);
    uint64_t spent = 0;
    size_t done = 0;

    do {
        const plait_uct_frame_t frame = frames[done];
        const volatile plait_wire_word_t *words = (const volatile plait_wire_word_t *)frame.data;
        size_t length = frame.length - PLAIT_SHORT_HEAD;

        if (plait_unlikely(length > PLAIT_FRAGMENT ||
                           words[0].value !=
                               plait_frame_word(frame.length, PLAIT_RECORD_TAG, 0, 0) ||
                           (int64_t)(spent + plait_credit_cost(length)) > spare ||
                           !plait_short_admit(session, words[1].value, done))) {
            break;
        }
        uint64_t tag = words[2].value;
        plait_operation_t *operation =
            plait_short_match(&proto_of(worker)->matching.posted, tag, length);

        if (plait_unlikely(operation == NULL)) {
            break;
        }
        spent += plait_credit_cost(length);
        plait_receive_match(operation, session->ep, tag);
        plait_operation_finish_plain(worker, operation, frame.data + PLAIT_SHORT_HEAD, length);
    } while (++done < count);

    if (plait_likely(done > 0)) {
        credit->unused -= spent;
        plait_short_count(lane, spent - done * (PLAIT_CREDIT_OVERHEAD - PLAIT_SHORT_HEAD));
        plait_short_executed(session, done);
        worker->stat.head->receives -= done;
    }
    return done;
}

/* am.c: delivers a frame that looks like an AM, by a short way if its handler can run now. */
bool plait_short_handle(plait_lane_t *lane, plait_uct_frame_t frame);

static inline bool plait_short_is_type(plait_uct_frame_t frame, plait_frame_type_t type)
{
    return frame.length >= PLAIT_SHORT_HEAD && ((const plait_frame_t *)frame.data)->type == type;
}

static PLAIT_HOT bool plait_short_deliver_other(plait_lane_t *lane, plait_uct_frame_t frame)
{
    return plait_short_is_type(frame, PLAIT_RECORD_AM)
               ? plait_short_handle(lane, frame)
               : plait_lane_deliver_frame(lane, frame.data, frame.length);
}

/* A component's two reports of input. */
static PLAIT_HOT bool plait_proto_deliver(plait_uct_lane_t *uct, const uint8_t *data, size_t length)
{
    const plait_uct_frame_t frame = {data, length};

    return plait_likely(plait_short_receive(uct->owner, &frame, 1) == 1) ||
           plait_short_deliver_other(uct->owner, frame);
}

static PLAIT_HOT unsigned
plait_proto_deliver_frames(plait_uct_lane_t *uct, const plait_uct_frame_t *frames, unsigned count)
{
    size_t done = 0;

    for (; done < count; done++) {
        if (plait_short_is_type(frames[done], PLAIT_RECORD_TAG)) {
            done += plait_short_receive(uct->owner, frames + done, count - done);
        }
        if (done == count || !plait_short_deliver_other(uct->owner, frames[done])) {
            break;
        }
    }
    return (unsigned)done;
}

#endif
