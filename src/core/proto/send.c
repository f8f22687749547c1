/* Sending tagged and active messages: in one record, in fragments, or by rendezvous. */
#include "base/minmax.h"
#include "core/proto/short.h"

static size_t whole_length(plait_bytes_t header, size_t length)
{
    return sizeof(plait_wire_word_t) + header.length + length;
}

/* Whether one TAG or AM record can carry it, if it has no codec. */
static inline bool fits_whole(const plait_ep_t *ep, uint32_t flags, plait_bytes_t header,
                              size_t length)
{
    return (flags & (PLAIT_OP_SYNC | PLAIT_OP_RENDEZVOUS)) == 0 &&
           (length <= PLAIT_FRAGMENT - header.length ||
            length <= plait_record_payload(ep->session) - header.length) &&
           (length <= ep->config->eager_limit || (flags & PLAIT_OP_EAGER) != 0);
}

static PLAIT_HOT bool is_whole(const plait_ep_t *ep, uint32_t flags, plait_bytes_t header,
                               const plait_buffer_t *payload)
{
    return payload->layout != PLAIT_LAYOUT_CODEC && fits_whole(ep, flags, header, payload->length);
}

/* Only fragments can end the operation, as a GPU's failed copy must. */
static PLAIT_HOT bool goes_whole(const plait_operation_t *operation)
{
    return (operation->flags & PLAIT_OPERATION_BEGUN) == 0 &&
           plait_buffer_is_host(&operation->buffer) &&
           is_whole(operation->session->ep, operation->flags, plait_send_of(operation)->header,
                    &operation->buffer);
}

/* Returns where the payload goes. */
static inline uint8_t *start_whole(uint8_t *body, uint64_t tag, plait_bytes_t header)
{
    ((plait_wire_word_t *)body)->value = tag;
    plait_copy(body + sizeof tag, header.data, header.length);
    return body + sizeof tag + header.length;
}

static PLAIT_HOT void end_whole(plait_session_t *session, uint8_t *body, plait_account_t account,
                                plait_bytes_t header, size_t length)
{
    plait_record_end(session, body, whole_length(header, length),
                     account == PLAIT_ACCOUNT_TAG ? PLAIT_RECORD_TAG : PLAIT_RECORD_AM, 0,
                     (unsigned)header.length);
    plait_order_note_record(session);
    proto_of(session)->credit[account].left -= plait_credit_cost(header.length + length);
}

/* False, with nothing numbered, if there is no `body` or the payload could not be copied. */
static PLAIT_HOT bool write_whole(plait_session_t *session, uint8_t *body, plait_account_t account,
                                  uint64_t tag, plait_bytes_t header, plait_buffer_t *payload)
{
    size_t length = payload->length;

    if (body == NULL || plait_record_fill(&session->records, payload, 0,
                                          start_whole(body, tag, header), length) < length) {
        return false;
    }
    end_whole(session, body, account, header, length);
    return true;
}

static PLAIT_HOT bool number_whole(plait_session_t *session, plait_account_t account, uint64_t tag,
                                   plait_bytes_t header, plait_buffer_t *payload)
{
    uint8_t *body = plait_record_begin(session, whole_length(header, payload->length));

    return write_whole(session, body, account, tag, header, payload);
}

bool plait_send_notice(plait_session_t *session, uint64_t id, plait_bytes_t header)
{
    plait_buffer_t nothing = plait_buffer_of_bytes(&id, 0);

    return number_whole(session, PLAIT_ACCOUNT_AM, id, header, &nothing);
}

/* Numbers a MESSAGE with up to `room` bytes of payload. Returns how many, or SIZE_MAX. */
static size_t number_first(plait_operation_t *operation, unsigned flags, plait_bytes_t header,
                           plait_buffer_t *payload, size_t room, const plait_wire_readable_t *offer)
{
    size_t length = sizeof(plait_wire_message_t) + header.length;
    size_t offer_length = plait_readable_length(flags);
    uint8_t *body = plait_record_begin(operation->session, length + offer_length + room);
    bool is_list = (flags & PLAIT_MESSAGE_KIND) >= PLAIT_MESSAGE_PUT;

    if (body == NULL) {
        return SIZE_MAX;
    }
    *(plait_wire_message_t *)body =
        (plait_wire_message_t){.tag = is_list ? operation->id ^ 1 : operation->tag,
                               .length = payload->length,
                               .id = is_list ? 0 : operation->id ^ 1};
    plait_copy(body + sizeof(plait_wire_message_t), header.data, header.length);
    plait_copy(body + length, (const uint8_t *)offer, offer_length);
    size_t taken = plait_record_fill(&operation->session->records, payload, 0, body + length, room);

    if (taken == 0 && room > 0) {
        plait_operation_abort(operation, PLAIT_ERR_INVALID);
        return SIZE_MAX;
    }
    plait_record_end(operation->session, body, length + offer_length + taken, PLAIT_RECORD_MESSAGE,
                     flags, (unsigned)header.length);
    plait_order_note_record(operation->session);
    operation->flags |= PLAIT_OPERATION_BEGUN;
    if (!is_list) {
        proto_of(operation->session)->credit[plait_send_account(operation)].left -=
            plait_credit_cost(header.length +
                              ((flags & PLAIT_MESSAGE_RENDEZVOUS) != 0 ? 0 : payload->length));
    }
    return taken;
}

/* How much of `left` bytes the next record of a message carries, beside `header` bytes. */
static size_t fragment_of(const plait_session_t *session, const plait_buffer_t *payload,
                          size_t left, size_t header)
{
    return payload->layout == PLAIT_LAYOUT_CODEC || plait_record_payload(session) == PLAIT_FRAGMENT
               ? plait_min(left, PLAIT_FRAGMENT - header)
               : plait_min(plait_even_share(left, PLAIT_LONG_FRAGMENT),
                           PLAIT_LONG_FRAGMENT - header);
}

bool plait_send_piece(plait_operation_t *operation, plait_frame_type_t type,
                      plait_buffer_t *payload)
{
    plait_session_t *session = operation->session;
    size_t left = payload->length - operation->offset;
    size_t room = type == PLAIT_RECORD_MORE ? fragment_of(session, payload, left, 0)
                                            : plait_min(left, PLAIT_FRAGMENT);
    uint8_t *body = plait_record_begin(session, room);
    size_t taken =
        body != NULL ? plait_record_fill(&session->records, payload, operation->offset, body, room)
                     : 0;

    if (taken == 0) {
        if (body != NULL) {
            plait_operation_abort(operation, PLAIT_ERR_INVALID);
        }
        return false;
    }
    plait_record_end(session, body, taken, type, 0, 0);
    plait_order_note_record(session);
    operation->offset += taken;
    operation->flags |= PLAIT_OPERATION_BEGUN;
    return true;
}

bool plait_send_fragments(plait_operation_t *operation, unsigned flags, plait_bytes_t header,
                          plait_buffer_t *payload)
{
    if ((operation->flags & PLAIT_OPERATION_BEGUN) == 0) {
        /* A codec always gets a whole fragment's room. */
        bool later = payload->layout == PLAIT_LAYOUT_CODEC && header.length > 0;
        size_t room =
            later ? 0 : fragment_of(operation->session, payload, payload->length, header.length);
        size_t taken = number_first(operation, flags, header, payload, room, NULL);

        if (taken == SIZE_MAX) {
            return false;
        }
        operation->offset = taken;
    }
    while (operation->offset < payload->length) {
        if (!plait_records_have_room(&operation->session->records) ||
            !plait_send_piece(operation, PLAIT_RECORD_MORE, payload)) {
            return false;
        }
    }
    return true;
}

static void announce(plait_operation_t *operation, unsigned flags, plait_bytes_t header)
{
    size_t room =
        PLAIT_MAX_FRAME - sizeof(plait_frame_t) - sizeof(plait_wire_message_t) - header.length;
    plait_wire_readable_t offer;

    plait_exchange_new_id(operation);
    flags |= PLAIT_MESSAGE_RENDEZVOUS | plait_transfer_offer(operation, &offer, room);
    number_first(operation, flags, header, &operation->buffer, 0, &offer);
}

/* A synchronous message that takes several records could be answered before its last. */
bool plait_send_wants_rendezvous(const plait_operation_t *operation)
{
    size_t length = operation->buffer.length;

    if ((operation->flags & PLAIT_OP_EAGER) != 0) {
        return false;
    }
    return (operation->flags & PLAIT_OP_RENDEZVOUS) != 0 ||
           length > operation->session->ep->config->eager_limit ||
           ((operation->flags & PLAIT_OP_SYNC) != 0 &&
            (length > PLAIT_FRAGMENT || operation->buffer.layout == PLAIT_LAYOUT_CODEC));
}

bool plait_send_by(plait_operation_t *operation, plait_passage_t passage)
{
    plait_session_t *session = operation->session;
    plait_bytes_t header = plait_send_of(operation)->header;
    bool tagged = plait_send_account(operation) == PLAIT_ACCOUNT_TAG;
    unsigned flags = (tagged ? PLAIT_MESSAGE_TAG : PLAIT_MESSAGE_AM) |
                     (operation->buffer.layout == PLAIT_LAYOUT_CODEC ? PLAIT_MESSAGE_PACKED : 0);

    if (passage == PLAIT_PASSAGE_ANNOUNCED) {
        announce(operation, flags, header);
        return true;
    }
    if (passage == PLAIT_PASSAGE_NEVER) {
        plait_operation_abort(operation, PLAIT_ERR_LIMIT);
        return true;
    }
    if ((operation->flags & (PLAIT_OPERATION_BEGUN | PLAIT_OP_SYNC)) == PLAIT_OP_SYNC) {
        plait_exchange_new_id(operation);
    }
    if (goes_whole(operation)
            ? !number_whole(session, plait_send_account(operation), operation->tag, header,
                            &operation->buffer)
            : !plait_send_fragments(operation, flags, header, &operation->buffer)) {
        return false;
    }
    if (operation->id != 0) {
        plait_exchange_await(operation);
    } else {
        plait_queue_hold_back(operation);
    }
    return true;
}

/* Up to here two copies cost less than a rendezvous, unless that could use a device or more lanes.
 */
static size_t eager_reach(const plait_session_t *session)
{
    const plait_lane_t *lane = session->records.carrier;

    if (session->worker->settings->eager_limit != 0 ||
        plait_iface_chosen_eager_limit(lane->iface) != 0 ||
        session->ep->config->eager_limit != lane->iface->component->eager_limit) {
        return 0;
    }
    if (plait_lane_is_ring(lane)) {
        return lane->uct->wants_long ? 2 * PLAIT_LONG_FRAGMENT : 0;
    }
    return plait_transfer_is_confined(session) ? PLAIT_EAGER_REACH : 0;
}

/* It has had to wait in the queue, or an earlier one is still waiting for the peer. */
static bool is_in_stream(const plait_operation_t *operation)
{
    return (operation->flags & PLAIT_OPERATION_POSTING) == 0 ||
           !plait_stage_is_empty(operation->session, PLAIT_STAGE_AWAITING);
}

/* Whether a tagged message goes eagerly although it is over the limit. It never waits or asks for
 * that. One in a stream does better as a rendezvous, if its receiver can map it. */
static bool has_eager_chance(const plait_operation_t *operation)
{
    size_t length = operation->buffer.length;
    plait_wire_readable_t offer;

    return length > operation->session->ep->config->eager_limit &&
           operation->type == &plait_tag_send_type &&
           operation->buffer.layout == PLAIT_LAYOUT_BYTES &&
           (operation->flags & (PLAIT_OP_SYNC | PLAIT_OP_RENDEZVOUS)) == 0 &&
           length <= eager_reach(operation->session) &&
           plait_credit_is_open(&proto_of(operation->session)->credit[PLAIT_ACCOUNT_TAG],
                                plait_credit_cost(length) + PLAIT_CREDIT_ALLOWANCE) &&
           !(is_in_stream(operation) && plait_view_offer(operation, &offer));
}

static PLAIT_APART bool start_if_admitted(plait_operation_t *operation)
{
    plait_passage_t passage =
        (operation->flags & PLAIT_OPERATION_BEGUN) != 0 || has_eager_chance(operation)
            ? PLAIT_PASSAGE_EAGER
            : plait_backlog_admit(operation);

    if (passage == PLAIT_PASSAGE_SOON || passage == PLAIT_PASSAGE_LATER) {
        return passage == PLAIT_PASSAGE_LATER;
    }
    return plait_send_by(operation, passage);
}

/* A message of one record that has its credit needs no other decision. */
static PLAIT_HOT bool is_ready_whole(const plait_operation_t *operation)
{
    plait_bytes_t header = plait_send_of(operation)->header;
    plait_account_t account = plait_send_account(operation);

    return goes_whole(operation) &&
           plait_credit_is_open(
               &proto_of(operation->session)->credit[account],
               plait_credit_needed(account, header.length + operation->buffer.length));
}

static bool start_ready_whole(plait_operation_t *operation)
{
    if (!number_whole(operation->session, plait_send_account(operation), operation->tag,
                      plait_send_of(operation)->header, &operation->buffer)) {
        return false;
    }
    plait_queue_hold_back(operation);
    return true;
}

static bool start(plait_operation_t *operation)
{
    return is_ready_whole(operation) ? start_ready_whole(operation) : start_if_admitted(operation);
}

void plait_send_abort(plait_operation_t *operation, plait_status_t status)
{
    if (operation->stage == PLAIT_STAGE_QUEUED && (operation->flags & PLAIT_OPERATION_BEGUN) != 0 &&
        operation->session->sending != PLAIT_SENDING_ABANDONED) {
        plait_record_send(operation->session, PLAIT_RECORD_MORE, PLAIT_MORE_ABORT, 0, 0);
    }
    plait_transfer_abort(operation, status);
}

static plait_stat_wait_t awaits_match(const plait_operation_t *operation)
{
    return proto_of(operation->session)->credit[plait_send_account(operation)].state ==
                   PLAIT_CREDIT_CAPPED
               ? PLAIT_STAT_FOR_MATCH_OR_ROOM
               : PLAIT_STAT_FOR_MATCH;
}

const plait_operation_type_t plait_tag_send_type = {.subject = "a tagged send to",
                                                    .shown_as = PLAIT_STAT_TAG_SEND,
                                                    .has_buffer = true,
                                                    .outgoing = true,
                                                    .start = start,
                                                    .abort = plait_send_abort,
                                                    .release = plait_transfer_release,
                                                    .awaits = awaits_match};

static const plait_operation_type_t am_send_type = {.subject = "an active message to",
                                                    .shown_as = PLAIT_STAT_AM_SEND,
                                                    .has_buffer = true,
                                                    .outgoing = true,
                                                    .start = start,
                                                    .abort = plait_send_abort,
                                                    .release = plait_transfer_release,
                                                    .awaits = awaits_match};

/* The session, if no message waits and there is credit for `length` bytes of header and payload. */
static inline plait_session_t *open_way(const plait_ep_t *ep, plait_account_t account,
                                        size_t length)
{
    plait_session_t *session = plait_ep_clear_way(ep);

    return session != NULL && plait_credit_is_open(&proto_of(session)->credit[account],
                                                   plait_credit_needed(account, length))
               ? session
               : NULL;
}

/* A small message within a host needs no operation, and no copy but the one into the ring. */
static PLAIT_HOT bool send_plainly(plait_ep_t *ep, plait_account_t account, uint64_t tag,
                                   plait_bytes_t header, const void *data, size_t length,
                                   const plait_op_params_t *params)
{
    if (ep->session == NULL || ep->session->records.ring == NULL ||
        !plait_post_is_plain(data, params) ||
        !fits_whole(ep, params != NULL ? params->flags : 0, header, length)) {
        return false;
    }
    plait_session_t *session = open_way(ep, account, header.length + length);
    uint8_t *body = session != NULL ? plait_send_room(session, whole_length(header, length)) : NULL;

    if (body == NULL) {
        return false;
    }
    plait_lane_copy(session->records.ring, start_whole(body, tag, header), data, length);
    end_whole(session, body, account, header, length);
    return true;
}

/* Any other message that needs no operation. */
static bool send_at_once(plait_ep_t *ep, plait_account_t account, uint64_t tag,
                         plait_bytes_t header, plait_buffer_t *payload, uint32_t flags,
                         bool ring_only)
{
    if (ep->session == NULL || ep->session->records.unsent > 0) {
        return false;
    }
    plait_session_t *session = open_way(ep, account, header.length + payload->length);

    if (session == NULL) {
        return false;
    }
    plait_records_extend_burst(session);
    if ((ring_only && session->records.ring == NULL) || !is_whole(ep, flags, header, payload) ||
        !write_whole(session, plait_send_room(session, whole_length(header, payload->length)),
                     account, tag, header, payload)) {
        return false;
    }
    plait_records_kick(session);
    return true;
}

/* Sets in motion whatever a later try will need. */
static plait_status_t decline(plait_session_t *session, plait_account_t account, size_t length)
{
    uint64_t needed = plait_credit_needed(account, length);

    if (length <= PLAIT_FRAGMENT && plait_stage_is_empty(session, PLAIT_STAGE_QUEUED) &&
        !plait_backlog_is_on(session) &&
        !plait_credit_covers(&proto_of(session)->credit[account], needed)) {
        plait_credit_ask(session, account, needed);
    }
    /* No acknowledgement could let a rendezvous go without an operation. */
    if (length <= plait_max(PLAIT_FRAGMENT, session->ep->config->eager_limit)) {
        plait_records_make_way(session, length);
    }
    return PLAIT_ERR_BUSY;
}

static plait_status_t send_later(plait_ep_t *ep, plait_account_t account, uint64_t tag,
                                 plait_bytes_t header, const plait_buffer_t *payload,
                                 const plait_op_params_t *params, plait_op_t *op)
{
    plait_session_t *session;
    plait_status_t status = plait_ep_sending_session(ep, &session);

    if (status != PLAIT_OK) {
        return plait_op_end(op, params, status, 0);
    }
    if (op == NULL) {
        return plait_buffer_failure(payload) == PLAIT_OK
                   ? decline(session, account, header.length + payload->length)
                   : plait_buffer_explain(payload);
    }
    plait_operation_t *operation = plait_operation_begin(
        ep->worker, account == PLAIT_ACCOUNT_TAG ? &plait_tag_send_type : &am_send_type, params,
        op);

    plait_order_attach(operation, session);
    operation->flags &=
        account == PLAIT_ACCOUNT_TAG ? ~(uint32_t)PLAIT_OP_EAGER : ~(uint32_t)PLAIT_OP_SYNC;
    operation->tag = tag;
    operation->buffer = *payload;
    plait_send_of(operation)->header = header;
    if (plait_stage_is_empty(session, PLAIT_STAGE_QUEUED) &&
        plait_records_have_room(&session->records) && is_ready_whole(operation) &&
        start_ready_whole(operation)) {
        plait_records_kick(session);
        return plait_operation_posted(operation, params);
    }
    return plait_queue_post(session, operation, params);
}

static PLAIT_HOT plait_status_t send_message(plait_ep_t *ep, plait_account_t account, uint64_t tag,
                                             plait_bytes_t header, const void *data, size_t length,
                                             const plait_op_params_t *params, plait_op_t *op)
{
    plait_op_params_t storage;
    plait_buffer_t payload;
    plait_tally_t tally = account == PLAIT_ACCOUNT_TAG ? PLAIT_TALLY_TAG : PLAIT_TALLY_AM;

    if (send_plainly(ep, account, tag, header, data, length, params)) {
        plait_tally(ep->worker, tally, PLAIT_OK);
        return plait_op_end(op, params, PLAIT_OK, 0);
    }
    params = plait_op_params(params, &storage);
    plait_status_t status =
        params != NULL ? plait_buffer_init(&payload, data, length, params) : PLAIT_ERR_INVALID;

    if (status != PLAIT_OK) {
        return plait_op_end(op, params, status, 0);
    }
    status = send_at_once(ep, account, tag, header, &payload, params->flags, op != NULL)
                 ? plait_op_end(op, params, PLAIT_OK, 0)
                 : send_later(ep, account, tag, header, &payload, params, op);
    plait_tally(ep->worker, tally, status);
    return status;
}

static PLAIT_APART plait_status_t send_tagged(plait_ep_t *ep, const void *data, size_t length,
                                              uint64_t tag, const plait_op_params_t *params,
                                              plait_op_t *op)
{
    return send_message(ep, PLAIT_ACCOUNT_TAG, tag, (plait_bytes_t){0}, data, length, params, op);
}

static PLAIT_HOT plait_status_t tag_send(plait_ep_t *ep, const void *data, size_t length,
                                         uint64_t tag, const plait_op_params_t *params,
                                         plait_op_t *op)
{
    return plait_likely(plait_short_send(ep, PLAIT_RECORD_TAG, tag, (plait_bytes_t){0}, data,
                                         length, params, op))
               ? PLAIT_OK
               : send_tagged(ep, data, length, tag, params, op);
}

PLAIT_WORKER_ENTRY(plait_tag_send, tag_send, ep->worker,
                   (plait_ep_t * ep, const void *data, size_t length, uint64_t tag,
                    const plait_op_params_t *params, plait_op_t *op),
                   (ep, data, length, tag, params, op))

plait_status_t plait_header_check(const void *header, size_t length, size_t limit)
{
    if (length > limit) {
        return plait_fail(PLAIT_ERR_LIMIT, "a header of %zu bytes is over the limit of %zu", length,
                          limit);
    }
    return header != NULL || length == 0
               ? PLAIT_OK
               : plait_fail(PLAIT_ERR_INVALID, "a header has a length but no address");
}

static PLAIT_APART plait_status_t send_active(plait_ep_t *ep, uint16_t id, const void *header,
                                              size_t header_length, const void *data, size_t length,
                                              const plait_op_params_t *params, plait_op_t *op)
{
    plait_status_t status =
        plait_header_check(header, header_length, proto_of(ep->worker)->max_header);
    plait_op_params_t storage;

    if (status != PLAIT_OK) {
        return plait_op_end(op, plait_op_params(params, &storage), status, 0);
    }
    return send_message(ep, PLAIT_ACCOUNT_AM, id, (plait_bytes_t){header, header_length}, data,
                        length, params, op);
}

static PLAIT_HOT plait_status_t am_send(plait_ep_t *ep, uint16_t id, const void *header,
                                        size_t header_length, const void *data, size_t length,
                                        const plait_op_params_t *params, plait_op_t *op)
{
    /* Compiled twice, since many have no header. */
    bool sent = header_length == 0
                    ? plait_short_send(ep, PLAIT_RECORD_AM, id, (plait_bytes_t){0}, data, length,
                                       params, op)
                    : header != NULL && plait_short_send(ep, PLAIT_RECORD_AM, id,
                                                         (plait_bytes_t){header, header_length},
                                                         data, length, params, op);

    return plait_likely(sent)
               ? PLAIT_OK
               : send_active(ep, id, header, header_length, data, length, params, op);
}

PLAIT_WORKER_ENTRY(plait_am_send, am_send, ep->worker,
                   (plait_ep_t * ep, uint16_t id, const void *header, size_t header_length,
                    const void *data, size_t length, const plait_op_params_t *params,
                    plait_op_t *op),
                   (ep, id, header, header_length, data, length, params, op))
