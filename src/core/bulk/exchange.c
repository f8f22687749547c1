/* Exchanges: finding an operation by its id, and the DONE record that ends it. */
#include "base/minmax.h"
#include "core/bulk/rdma.h"

plait_transfer_t *plait_transfer_prepare(plait_operation_t *operation)
{
    plait_transfer_t *transfer = bulk_of(operation);

    if ((operation->flags & PLAIT_OPERATION_TRANSFER) == 0) {
        operation->flags |= PLAIT_OPERATION_TRANSFER;
        memset(&transfer->total, 0, sizeof *transfer - offsetof(plait_transfer_t, total));
        plait_ranges_init(&transfer->ranges);
    }
    return transfer;
}

uint64_t plait_exchange_new_id(plait_operation_t *operation)
{
    operation->id = bulk_of(operation->worker)->last_id += 2;
    return operation->id;
}

void plait_exchange_open(plait_operation_t *operation)
{
    plait_transfer_t *transfer = plait_transfer_prepare(operation);

    plait_assert(!transfer->listed && operation->id > 1);
    transfer->listed = true;
    operation->flags |= PLAIT_OPERATION_BEGUN;
    plait_order_under_way(operation, true);
    plait_multimap_insert(&bulk_of(operation->worker)->exchanges, &operation->entry,
                          plait_session_key(operation->session, operation->id));
}

void plait_exchange_await(plait_operation_t *operation)
{
    plait_exchange_open(operation);
    plait_operation_move(operation, PLAIT_STAGE_AWAITING);
}

void plait_exchange_close(plait_operation_t *operation)
{
    bulk_of(operation)->listed = false;
    if (!plait_stage_is_empty(operation->session, PLAIT_STAGE_QUEUED)) {
        plait_session_wake(operation->session);
    }
    plait_multimap_remove(&bulk_of(operation->worker)->exchanges, &operation->entry);
    plait_order_under_way(operation, false);
    plait_ranges_clear(&bulk_of(operation)->ranges);
}

plait_operation_t *plait_exchange_find(plait_session_t *session, uint64_t id)
{
    plait_entry_t *entry =
        plait_multimap_find(&bulk_of(session->worker)->exchanges, plait_session_key(session, id));
    plait_operation_t *operation =
        entry != NULL ? plait_container_of(entry, plait_operation_t, entry) : NULL;

    return operation != NULL && operation->session == session ? operation : NULL;
}

void plait_exchange_answer(plait_session_t *session, uint64_t id, plait_status_t status,
                           unsigned flags)
{
    if (id > 1 || status != PLAIT_OK) {
        plait_record_send(session, PLAIT_RECORD_DONE, flags, (unsigned)-status, id ^ 1);
    }
}

void plait_exchange_reject(plait_session_t *session, uint64_t id, uint64_t code)
{
    const uint64_t words[] = {id ^ 1, code};
    uint8_t *body = plait_record_begin(session, sizeof words);

    if (body != NULL) {
        memcpy(body, words, sizeof words);
        plait_record_end(session, body, sizeof words, PLAIT_RECORD_DONE, PLAIT_DONE_UNTOUCHED,
                         -PLAIT_ERR_REJECTED);
        plait_records_dispatch(session);
    }
}

/* A numbered record is never withdrawn, so the peer is told by a later one. */
void plait_exchange_withdraw(plait_operation_t *operation)
{
    if ((operation->flags & PLAIT_OPERATION_TRANSFER) == 0 || !bulk_of(operation)->listed) {
        return;
    }
    plait_exchange_answer(operation->session, operation->id, PLAIT_ERR_WITHDRAWN, 0);
    if (operation->type->one_sided) {
        plait_order_note_access(operation->session);
    }
}

static bool succeed(plait_operation_t *operation, unsigned flags, plait_bytes_t result)
{
    const plait_lane_t *carrier = operation->session->records.carrier;

    if (plait_transfer_is_sink(operation)) {
        return false;
    }
    if ((flags & PLAIT_DONE_READ) != 0 && plait_transfer_is_on_offer(bulk_of(operation)) &&
        carrier != NULL) {
        carrier->counters->bytes_sent +=
            plait_excess(bulk_of(operation)->total, ((plait_message_source_t *)operation)->chunked);
    }
    bulk_of(operation)->viewed = false;
    if (bulk_of(operation)->rdma != NULL) {
        bulk_of(operation)->rdma->local.was_read = true;
    }
    if (operation->type->answered != NULL) {
        return operation->type->answered(operation, result);
    }
    plait_operation_finish(operation, PLAIT_OK, PLAIT_EFFECT_DONE);
    return true;
}

bool plait_exchange_on_done(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *word = plait_bytes_take(&body, sizeof *word);
    plait_status_t status = -(int)frame->aux;

    if (word == NULL || status < PLAIT_ERR_AUTH) {
        return false;
    }
    uint64_t id = word->value;

    if (id == 0) {
        plait_unreported_refusal(session, status);
        return true;
    }
    plait_operation_t *operation = plait_exchange_find(session, id);

    if (operation == NULL) {
        bulk_of(session->worker)->withdrawn(session, id);
        return true;
    }
    if (status == PLAIT_OK) {
        return succeed(operation, frame->flags, body);
    }
    if (status == PLAIT_ERR_REJECTED && (word = plait_bytes_take(&body, sizeof *word)) != NULL) {
        operation->tag = word->value;
    }
    bool untouched = (frame->flags & PLAIT_DONE_UNTOUCHED) != 0 &&
                     (operation->flags & PLAIT_OPERATION_TOUCHED) == 0;

    plait_operation_finish(operation, status, untouched ? PLAIT_EFFECT_NONE : PLAIT_EFFECT_MAYBE);
    return true;
}
