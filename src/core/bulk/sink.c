/* The sink of a transfer, which asks for what it lacks until it has all. */
#include "base/minmax.h"
#include "core/bulk/loan.h"
#include "core/bulk/rdma.h"
#include "core/mem/gpu.h"

#define MAX_PULL_RANGES (PLAIT_FRAGMENT / sizeof(plait_wire_extent_t))

static plait_message_sink_t *sink_of(plait_operation_t *operation)
{
    return (plait_message_sink_t *)operation;
}

static void send_pull(plait_operation_t *operation, const plait_range_t *ranges, size_t range_count,
                      unsigned flags)
{
    size_t count = plait_min(range_count, MAX_PULL_RANGES);
    size_t words = (flags & PLAIT_PULL_WISH) != 0 ? 2 : 1;
    size_t length = words * sizeof(plait_wire_word_t) + count * sizeof(plait_wire_extent_t);
    uint8_t *body = plait_record_begin(operation->session, length);

    if (body == NULL) {
        return;
    }
    plait_wire_word_t *head = (plait_wire_word_t *)body;
    plait_wire_extent_t *extents = (plait_wire_extent_t *)(head + words);

    head[words - 1].value = bulk_of(operation)->lanes;
    head[0].value = operation->id ^ 1;
    /* With more gaps than a record holds, the last extent covers all the rest. */
    for (size_t i = 0; i < count; i++) {
        uint64_t end = ranges[i + 1 < count ? i : range_count - 1].end;

        extents[i] = (plait_wire_extent_t){ranges[i].start, end - ranges[i].start};
    }
    plait_record_end(operation->session, body, length, PLAIT_RECORD_PULL, flags,
                     words > 1 ? plait_change_stamp(operation->session) : 0);
    plait_records_dispatch(operation->session);
}

void plait_transfer_pull_all(plait_operation_t *operation)
{
    plait_wish_t wish = plait_steer_wish(operation);

    if (operation->stage != PLAIT_STAGE_SINKING) {
        plait_operation_move(operation, PLAIT_STAGE_SINKING);
    }
    bulk_of(operation)->lanes = wish.lanes;
    send_pull(operation, bulk_of(operation)->ranges.items, bulk_of(operation)->ranges.count,
              (wish.lanes != 0 ? PLAIT_PULL_WISH : 0U) | (wish.strong ? PLAIT_PULL_STRONG : 0U) |
                  (bulk_of(operation)->copied ? PLAIT_PULL_COPY : 0U) |
                  (plait_loan_is_possible(operation) ? PLAIT_PULL_GPU : 0U));
}

void plait_transfer_pull_more(plait_operation_t *operation, size_t offset, size_t length)
{
    send_pull(operation, &(plait_range_t){offset, offset + length}, 1, PLAIT_PULL_MORE);
}

/* A GPU must show the data before anyone is told of it. On false the operation has ended. */
static bool settle(plait_operation_t *operation)
{
    if (!plait_transfer_lock(operation)) {
        return false;
    }
    plait_status_t status = plait_buffer_settle(&operation->buffer, true);

    if (status == PLAIT_OK && bulk_of(operation)->rdma != NULL) {
        status = plait_gpu_flush(&operation->buffer);
    }
    plait_transfer_unlock(operation);
    if (status != PLAIT_OK) {
        plait_transfer_fail(operation, status);
    }
    return status == PLAIT_OK;
}

/* The source is released before this side's own completion, which may be its last act. */
static void complete(plait_operation_t *operation)
{
    if (operation->buffer.gpu != NULL && !settle(operation)) {
        return;
    }
    if (!plait_rdma_is_unasked(operation)) {
        plait_rdma_report(operation->session);
        plait_exchange_answer(operation->session, operation->id, PLAIT_OK,
                              operation->stage == PLAIT_STAGE_READING ? PLAIT_DONE_READ : 0);
    }
    if (bulk_of(operation)->bounced) {
        operation->buffer = plait_buffer_of_codec(
            sink_of(operation)->codec, sink_of(operation)->state, operation->buffer.length);
        operation->result = (int16_t)plait_buffer_write(&operation->buffer, 0, operation->owned,
                                                        bulk_of(operation)->total);
    }
    if (operation->type->filled != NULL) {
        operation->type->filled(operation);
    } else {
        plait_operation_finish(operation, PLAIT_OK, PLAIT_EFFECT_DONE);
    }
}

void plait_transfer_expect(plait_operation_t *operation, size_t total)
{
    plait_transfer_begin(operation, total, PLAIT_STAGE_SINKING);
    plait_ranges_append(&bulk_of(operation)->ranges, 0, total);
}

/* Where the source starts unasked, only a wish is worth a record. */
void plait_transfer_sink(plait_operation_t *operation, bool ask)
{
    plait_assert(operation->buffer.length > 0);
    plait_transfer_expect(operation, operation->buffer.length);
    if (ask || plait_steer_wish(operation).lanes != 0) {
        plait_transfer_pull_all(operation);
    }
}

/* A codec gets a message that was not packed in one piece. */
static bool bounce(plait_operation_t *operation, size_t total)
{
    operation->owned = malloc(total);
    bulk_of(operation)->bounced = true;
    sink_of(operation)->codec = operation->buffer.codec;
    sink_of(operation)->state = operation->buffer.state;
    operation->buffer = plait_buffer_of_bytes(operation->owned, operation->buffer.length);
    return operation->owned != NULL;
}

/* Returns whether the sink has a way to read its source by itself. */
static bool prepare_reading(plait_operation_t *operation, unsigned flags, const uint8_t *offer)
{
    plait_message_sink_t *sink = sink_of(operation);
    plait_transfer_t *transfer = &sink->transfer;

    transfer->keyed = (flags & PLAIT_MESSAGE_READABLE) != 0 && !transfer->packed &&
                      plait_reading_lane(operation->session) != NULL;
    transfer->viewed =
        (flags & PLAIT_MESSAGE_IN_REGION) != 0 && !transfer->packed && !transfer->bounced;
    if (transfer->keyed) {
        memcpy(sink->key, offer, sizeof sink->key);
    }
    if (transfer->viewed) {
        memcpy(&sink->place, offer + offsetof(plait_wire_readable_t, place), sizeof sink->place);
    }
    return transfer->keyed || transfer->viewed;
}

void plait_transfer_receive(plait_operation_t *operation, size_t length, unsigned flags,
                            const uint8_t *key)
{
    size_t total = plait_min(length, operation->buffer.length);
    bool packed = (flags & PLAIT_MESSAGE_PACKED) != 0;
    bool readable = (flags & PLAIT_MESSAGE_READABLE) != 0 && !packed;

    plait_transfer_prepare(operation)->packed = packed;
    if (operation->buffer.layout == PLAIT_LAYOUT_CODEC && !packed && total > 0 &&
        !bounce(operation, total)) {
        plait_transfer_refuse(operation, PLAIT_ERR_NO_MEMORY, PLAIT_ERR_WITHDRAWN);
        return;
    }
    plait_transfer_expect(operation, total);
    if (total == 0) {
        complete(operation);
    } else if (readable && (flags & PLAIT_MESSAGE_BY_DEVICE) != 0) {
        plait_rdma_receive(operation, key);
    } else if (prepare_reading(operation, flags, key)) {
        plait_operation_move(operation, PLAIT_STAGE_READING);
        plait_session_wake(operation->session);
    } else {
        plait_transfer_pull_all(operation);
    }
}

bool plait_transfer_landed(plait_operation_t *operation, size_t offset, size_t length)
{
    if (!plait_ranges_remove(&bulk_of(operation)->ranges, offset, offset + length)) {
        plait_transfer_refuse(operation, PLAIT_ERR_NO_MEMORY, PLAIT_ERR_NO_MEMORY);
        return false;
    }
    if (bulk_of(operation)->ranges.count == 0) {
        complete(operation);
        return false;
    }
    return true;
}

bool plait_transfer_on_data(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    plait_operation_t *operation = id != NULL ? plait_exchange_find(session, id->value) : NULL;

    (void)frame;
    if (operation == NULL) {
        return id != NULL;
    }
    if (!bulk_of(operation)->packed) {
        return false;
    }
    if (operation->result == PLAIT_OK) {
        operation->result = (int16_t)plait_buffer_write(&operation->buffer, operation->offset,
                                                        body.data, body.length);
    }
    operation->offset += body.length;
    if (operation->offset >= bulk_of(operation)->total) {
        complete(operation);
    }
    return true;
}

void plait_transfers_resume(plait_session_t *session)
{
    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_SINKING)) {
        if (!bulk_of(plait_operation_at(link))->packed) {
            plait_transfer_pull_all(plait_operation_at(link));
        }
    }
    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_READING)) {
        plait_transfer_pull_all(plait_operation_at(link));
    }
}
