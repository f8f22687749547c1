/* The records that bring messages, and the assembly of those that take several. */
#include "base/minmax.h"
#include "core/proto/access.h"

static PLAIT_APART bool keep_unmatched(plait_session_t *session, uint64_t tag,
                                       plait_bytes_t payload)
{
    plait_arrival_t *arrival =
        plait_arrival_create(session, tag, payload.length, (plait_bytes_t){0}, true);

    if (arrival == NULL) {
        plait_session_out_of_memory(session);
        return true;
    }
    plait_copy(arrival->bytes, payload.data, payload.length);
    plait_match_add_arrival(session->worker, arrival);
    return plait_arrival_charge(arrival, PLAIT_ACCOUNT_TAG);
}

bool plait_message_on_tag(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *word = plait_bytes_take(&body, sizeof *word);

    (void)frame;
    if (word == NULL) {
        return false;
    }
    uint64_t tag = word->value;
    plait_operation_t *operation = plait_match_take_receive(session, tag);

    if (operation == NULL) {
        return keep_unmatched(session, tag, body);
    }
    plait_receive_match(operation, session->ep, tag);
    plait_receive_whole(operation, body.data, body.length);
    return plait_credit_use(session, PLAIT_ACCOUNT_TAG, body.length, false);
}

static unsigned kind_of(const plait_arrival_t *arrival)
{
    return arrival->flags & PLAIT_MESSAGE_KIND;
}

static bool serve(plait_session_t *session, plait_arrival_t *arrival)
{
    const plait_message_t *message = &arrival->message;
    bool valid = plait_serve_list(session, message->tag, kind_of(arrival) == PLAIT_MESSAGE_GET,
                                  (plait_bytes_t){message->header, message->header_length},
                                  (plait_bytes_t){message->data, message->length});

    plait_arrival_free(arrival, PLAIT_OK);
    return valid;
}

static bool finish_assembly(plait_session_t *session, plait_arrival_t *arrival)
{
    plait_operation_t *operation = arrival->operation;

    plait_proto_busy(session)->assembly = NULL;
    if (kind_of(arrival) == PLAIT_MESSAGE_AM) {
        plait_am_dispatch(arrival);
    } else if (kind_of(arrival) != PLAIT_MESSAGE_TAG) {
        return serve(session, arrival);
    } else if (operation != NULL && arrival->message.data != NULL) {
        plait_arrival_receive(arrival, operation);
    } else if (operation != NULL) {
        plait_receive_finish(operation, arrival->message.length);
        plait_arrival_free(arrival, PLAIT_OK);
    }
    return true;
}

static bool add_fragment(plait_session_t *session, plait_bytes_t fragment)
{
    plait_arrival_t *arrival = plait_proto_busy(session)->assembly;

    if (fragment.length > plait_proto_busy(session)->assembly_left) {
        return false;
    }
    plait_proto_busy(session)->assembly_left -= fragment.length;
    if (arrival == NULL) {
        return true;
    }
    if (arrival->message.data != NULL) {
        plait_copy(arrival->bytes + arrival->offset, fragment.data, fragment.length);
    } else if (arrival->operation->result == PLAIT_OK) {
        arrival->operation->result = (int16_t)plait_buffer_write(
            &arrival->operation->buffer, arrival->offset, fragment.data, fragment.length);
    }
    arrival->offset += fragment.length;
    return plait_proto_busy(session)->assembly_left > 0 || finish_assembly(session, arrival);
}

bool plait_message_on_more(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    if ((frame->flags & PLAIT_MORE_ABORT) == 0) {
        return add_fragment(session, body);
    }
    if (plait_proto_busy(session)->assembly != NULL) {
        plait_arrival_withdraw(plait_proto_busy(session)->assembly, PLAIT_ERR_WITHDRAWN);
    }
    plait_proto_busy(session)->assembly_left = 0;
    return true;
}

/* Fragments go straight to a waiting receive, unless they would cut its codec's elements. */
static bool needs_storage(const plait_operation_t *operation, unsigned flags)
{
    return (flags & PLAIT_MESSAGE_RENDEZVOUS) == 0 &&
           (operation == NULL || (operation->buffer.layout == PLAIT_LAYOUT_CODEC &&
                                  (flags & PLAIT_MESSAGE_PACKED) == 0));
}

static bool is_well_formed(const plait_session_t *session, const plait_wire_message_t *first,
                           const plait_frame_t *frame)
{
    bool rendezvous = (frame->flags & PLAIT_MESSAGE_RENDEZVOUS) != 0;
    uint64_t payload = rendezvous ? 0 : plait_min(first->length, UINT64_MAX / 2);

    if (plait_proto_busy(session)->assembly_left > 0 ||
        frame->aux > proto_of(session->worker)->max_header ||
        (first->id > 1 ? first->id % 2 == 0 : rendezvous)) {
        return false;
    }
    switch (frame->flags & PLAIT_MESSAGE_KIND) {
    case PLAIT_MESSAGE_TAG:
        return plait_credit_admits(&proto_of(session)->credit[PLAIT_ACCOUNT_TAG],
                                   frame->aux + payload);
    case PLAIT_MESSAGE_AM:
        return plait_credit_admits(&proto_of(session)->credit[PLAIT_ACCOUNT_AM],
                                   frame->aux + payload);
    default:
        return !rendezvous && first->length <= PLAIT_MAX_BLOCKS * sizeof(plait_wire_extent_t);
    }
}

bool plait_message_on_first(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_message_t *head = plait_bytes_take(&body, sizeof *head);
    size_t offer_length = plait_readable_length(frame->flags);
    /* The arrival keeps the key and the place behind its header. */
    plait_bytes_t header = {plait_bytes_take(&body, frame->aux + offer_length),
                            frame->aux +
                                plait_min(offer_length, offsetof(plait_wire_readable_t, view))};
    plait_wire_message_t first = head != NULL ? *head : (plait_wire_message_t){0};

    if (head == NULL || header.data == NULL || !is_well_formed(session, &first, frame)) {
        return false;
    }
    if (!plait_session_make_busy(session)) {
        return true;
    }
    if (offer_length == sizeof(plait_wire_readable_t)) {
        plait_views_note(session, first.id,
                         (const plait_wire_readable_t *)(header.data + frame->aux));
    }
    bool tagged = (frame->flags & PLAIT_MESSAGE_KIND) == PLAIT_MESSAGE_TAG;
    bool eager = (frame->flags & PLAIT_MESSAGE_RENDEZVOUS) == 0;
    plait_operation_t *operation = tagged ? plait_match_take_receive(session, first.tag) : NULL;
    plait_arrival_t *arrival = plait_arrival_create(session, first.tag, first.length, header,
                                                    needs_storage(operation, frame->flags));

    if (arrival == NULL) {
        if (operation != NULL) {
            plait_operation_finish(operation, PLAIT_ERR_NO_MEMORY, PLAIT_EFFECT_MAYBE);
        }
        plait_session_out_of_memory(session);
        return true;
    }
    arrival->flags = frame->flags;
    arrival->message.header_length = frame->aux;
    if (first.id > 1) {
        plait_arrival_announce(arrival, first.id);
    }
    if (operation != NULL) {
        plait_credit_use(session, PLAIT_ACCOUNT_TAG, plait_arrival_weight(arrival), false);
        if (!eager) {
            plait_credit_invite(session, first.length);
        }
    } else if (kind_of(arrival) <= PLAIT_MESSAGE_AM) {
        plait_arrival_charge(arrival, tagged ? PLAIT_ACCOUNT_TAG : PLAIT_ACCOUNT_AM);
    }
    if (eager) {
        plait_proto_busy(session)->assembly = arrival;
        plait_proto_busy(session)->assembly_left = first.length;
    }
    if (operation != NULL) {
        plait_arrival_receive(arrival, operation);
    } else if (tagged) {
        plait_match_add_arrival(session->worker, arrival);
    } else if (!eager) {
        plait_am_dispatch(arrival);
    }
    return !eager || add_fragment(session, body);
}
