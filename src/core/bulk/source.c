/* The source of a transfer, which supplies what its sink asks for. */
#include "base/minmax.h"
#include "core/bulk/loan.h"
#include "core/bulk/rdma.h"

#define LEAST_EXPOSED ((size_t)8 << 10) /* below this a read across processes never pays */

static void start_sourcing(plait_operation_t *operation)
{
    plait_stage_t stage =
        operation->buffer.layout == PLAIT_LAYOUT_CODEC ? PLAIT_STAGE_PACKING : PLAIT_STAGE_SOURCING;

    if (operation->stage != stage) {
        plait_operation_move(operation, stage);
    }
    plait_session_wake(operation->session);
}

/* The sink wants `ranges`, and gets either them or leave to read them. */
static void supply(plait_operation_t *operation, plait_wish_t theirs, bool may_lend)
{
    if (plait_loan_supply(operation, may_lend)) {
        return;
    }
    bulk_of(operation)->lanes = plait_steer_agree(operation, theirs);
    if (plait_rdma_expose(operation)) {
        plait_operation_move(operation, PLAIT_STAGE_AWAITING);
    } else {
        start_sourcing(operation);
    }
}

void plait_transfer_source(plait_operation_t *operation, bool push)
{
    plait_transfer_begin(operation, operation->buffer.length, PLAIT_STAGE_AWAITING);
    bulk_of(operation)->source = true;
    if (push && bulk_of(operation)->total > 0) {
        plait_ranges_append(&bulk_of(operation)->ranges, 0, bulk_of(operation)->total);
        supply(operation, (plait_wish_t){0}, true);
    }
}

unsigned plait_transfer_offer(plait_operation_t *operation, plait_wire_readable_t *offer,
                              size_t room)
{
    plait_message_source_t *source = (plait_message_source_t *)operation;
    plait_transfer_t *transfer = &source->transfer;
    const plait_iface_t *iface = operation->session->records.carrier->iface;
    const plait_uct_ops_t *ops = &iface->component->ops;
    const plait_buffer_t *buffer = &operation->buffer;

    plait_transfer_source(operation, false);
    if (ops->expose == NULL) {
        return plait_rdma_offer(operation, offer->key)
                   ? PLAIT_MESSAGE_READABLE | PLAIT_MESSAGE_BY_DEVICE
                   : 0;
    }
    if (buffer->layout != PLAIT_LAYOUT_BYTES || buffer->length < LEAST_EXPOSED) {
        return 0;
    }
    transfer->viewed = room >= sizeof *offer && plait_view_offer(operation, offer);
    transfer->exposed =
        ops->expose(iface->uct, buffer->bytes, buffer->length, &source->memory) == PLAIT_OK;
    transfer->exposer = (uint8_t)plait_iface_index(iface);
    source->chunked = 0;
    memset(offer->key, 0, sizeof offer->key);
    if (transfer->exposed) {
        memcpy(offer->key, source->memory->key, sizeof offer->key);
    }
    return (transfer->exposed ? PLAIT_MESSAGE_READABLE : 0U) |
           (transfer->viewed ? PLAIT_MESSAGE_IN_REGION : 0U);
}

bool plait_transfer_on_pull(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    plait_operation_t *operation = id != NULL ? plait_exchange_find(session, id->value) : NULL;

    if (operation == NULL) {
        return id != NULL;
    }
    const plait_wire_word_t *wish =
        (frame->flags & PLAIT_PULL_WISH) != 0 ? plait_bytes_take(&body, sizeof *wish) : NULL;

    if (!bulk_of(operation)->source || operation->offset > 0) {
        return false;
    }
    bulk_of(operation)->copied |= (frame->flags & (PLAIT_PULL_COPY | PLAIT_PULL_MORE)) != 0;
    if ((frame->flags & PLAIT_PULL_MORE) == 0) {
        plait_ranges_clear(&bulk_of(operation)->ranges);
    }
    uint64_t end = bulk_of(operation)->ranges.count > 0
                       ? bulk_of(operation)->ranges.items[bulk_of(operation)->ranges.count - 1].end
                       : 0;

    for (const plait_wire_extent_t *next; (next = plait_bytes_take(&body, sizeof *next)) != NULL;) {
        plait_wire_extent_t extent = *next;

        if (extent.start < end ||
            extent.length > plait_excess(bulk_of(operation)->total, extent.start)) {
            return false;
        }
        end = extent.start + extent.length;
        if (!plait_ranges_append(&bulk_of(operation)->ranges, extent.start, end)) {
            plait_session_out_of_memory(session);
            return true;
        }
    }
    if (bulk_of(operation)->ranges.count == 0) {
        return false;
    }
    supply(operation,
           wish != NULL && plait_change_is_current(session, frame->aux)
               ? (plait_wish_t){wish->value, (frame->flags & PLAIT_PULL_STRONG) != 0}
               : (plait_wish_t){0},
           (frame->flags & PLAIT_PULL_GPU) != 0);
    return true;
}

static uint64_t packing_backlog(plait_lane_t *lane, const plait_turn_t *turn)
{
    (void)lane;
    return plait_records_have_room(&turn->session->records) ? 0 : PLAIT_LANE_FULL;
}

/* The codec always gets full room, since a sink that truncates may stop inside an element. */
static size_t pack(plait_operation_t *operation, plait_lane_t *lane, plait_turn_t *turn)
{
    size_t room = plait_min(bulk_of(operation)->total - operation->offset, PLAIT_FRAGMENT);
    uint8_t *body = plait_record_begin(turn->session, sizeof(plait_wire_word_t) + room);

    (void)lane;
    if (body == NULL) {
        return 0;
    }
    size_t packed = plait_buffer_read(&operation->buffer, operation->offset,
                                      body + sizeof(plait_wire_word_t), room);

    if (packed == 0) {
        plait_transfer_refuse(operation, PLAIT_ERR_INVALID, PLAIT_ERR_WITHDRAWN);
        return 0;
    }
    ((plait_wire_word_t *)body)->value = operation->id ^ 1;
    plait_record_end(turn->session, body, sizeof(plait_wire_word_t) + packed, PLAIT_RECORD_DATA, 0,
                     0);
    operation->offset += packed;
    if (operation->offset >= bulk_of(operation)->ranges.items[0].end) {
        plait_operation_move(operation, PLAIT_STAGE_AWAITING);
    }
    return packed;
}

const plait_mover_t plait_packing_mover = {.stage = PLAIT_STAGE_PACKING,
                                           .lanes = plait_schedule_on_carrier,
                                           .backlog = packing_backlog,
                                           .move = pack};
