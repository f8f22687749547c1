/* Accesses to mapped memory that are too long for their post, or had to wait in the queue. Progress
 * copies them a step at a time, and needs neither a lane nor the peer for that. */
#include "base/minmax.h"
#include "core/proto/mapped.h"

/* One that has an id has set out by another way. */
bool plait_copying_start(plait_operation_t *operation)
{
    plait_session_t *session = operation->session;

    if (plait_access_of(operation)->rkey == NULL || operation->id != 0 ||
        !plait_mapped_is_usable(session, plait_access_of(operation)->rkey)) {
        return false;
    }
    if (!plait_access_is(operation, PLAIT_ATOMIC)) {
        plait_access_of(operation)->extent_index = 0;
        plait_access_of(operation)->extent_offset = 0;
    }
    plait_operation_move(operation, PLAIT_STAGE_COPYING);
    plait_session_wake(session);
    return true;
}

static struct iovec extent_memory(const plait_access_t *access, size_t index)
{
    return index < access->extent_count
               ? (struct iovec){plait_mapped_at(access->rkey, access->extents[index].start),
                                access->extents[index].length}
               : (struct iovec){0};
}

/* Neither end of a cold list is in a cache. Returns how much of `length` it has copied. */
static size_t copy_cold(plait_operation_t *operation, uint8_t *memory, size_t length)
{
    const plait_access_t *access = plait_access_of(operation);
    plait_buffer_t *buffer = &operation->buffer;
    struct iovec local = plait_buffer_piece(buffer, operation->offset, length);
    size_t index = access->extent_index;

    plait_buffer_prefetch(buffer, operation->offset, local.iov_len);
    if (index % PLAIT_PREFETCH_GROUP == 0 && operation->offset == access->extent_offset) {
        for (size_t i = index; i < index + PLAIT_PREFETCH_GROUP; i++) {
            plait_prefetch(extent_memory(access, i).iov_base);
        }
    }
    if (plait_access_is(operation, PLAIT_PUT)) {
        plait_copy_past_cache(memory, local.iov_base, local.iov_len,
                              plait_buffer_next(buffer, operation->offset + local.iov_len));
    } else {
        plait_copy_past_cache(local.iov_base, memory, local.iov_len,
                              local.iov_len == length ? extent_memory(access, index + 1)
                                                      : (struct iovec){0});
    }
    return local.iov_len;
}

/* Returns the cost. */
static size_t copy_piece(plait_operation_t *operation, size_t budget)
{
    plait_wire_extent_t extent =
        plait_access_of(operation)->extents[plait_access_of(operation)->extent_index];
    size_t within = operation->offset - plait_access_of(operation)->extent_offset;
    size_t length = plait_min(extent.length - within, budget);
    uint8_t *memory = plait_mapped_at(plait_access_of(operation)->rkey, extent.start + within);

    if (plait_buffer_is_cold(&operation->buffer)) {
        length = copy_cold(operation, memory, length);
    } else if (plait_access_is(operation, PLAIT_PUT)) {
        plait_buffer_read(&operation->buffer, operation->offset, memory, length);
    } else {
        plait_buffer_write(&operation->buffer, operation->offset, memory, length);
    }
    operation->offset += length;
    if (within + length == extent.length) {
        plait_access_of(operation)->extent_offset = operation->offset;
        plait_access_of(operation)->extent_index++;
    }
    return length + PLAIT_MAPPED_BLOCK_COST;
}

/* Returns what is left of the budget. */
static size_t step(plait_operation_t *operation, size_t budget)
{
    plait_rkey_t *rkey = plait_access_of(operation)->rkey;
    size_t moved = operation->offset;

    operation->flags |= PLAIT_OPERATION_TOUCHED;
    if (plait_access_is(operation, PLAIT_ATOMIC)) {
        uint8_t *word = plait_mapped_at(rkey, plait_access_of(operation)->extent.start);

        plait_atomic_report(operation->buffer.bytes,
                            plait_atomic_apply(word, &plait_access_of(operation)->atomic),
                            operation->buffer.length);
        operation->offset = operation->buffer.length;
    }
    while (operation->offset < operation->buffer.length && budget > 0) {
        budget = plait_excess(budget, copy_piece(operation, budget));
    }
    plait_copy_fence();
    moved = plait_access_is(operation, PLAIT_ATOMIC) ? plait_access_of(operation)->atomic.width
                                                     : operation->offset - moved;
    plait_status_t status = plait_mapped_end(operation->worker, rkey, moved)
                                ? plait_buffer_failure(&operation->buffer)
                                : PLAIT_ERR_ACCESS;

    if (status != PLAIT_OK) {
        plait_operation_finish(operation, status, PLAIT_EFFECT_MAYBE);
    } else if (plait_access_is(operation, PLAIT_GET) &&
               !plait_mapped_is_welcome(operation->session, rkey)) {
        plait_access_restart(operation);
    } else if (operation->offset == operation->buffer.length) {
        plait_access_succeed(operation);
    }
    return plait_excess(budget, PLAIT_MAPPED_BLOCK_COST);
}

unsigned plait_copying_run(plait_session_t *session)
{
    size_t budget = PLAIT_MAPPED_STEP;
    unsigned work = 0;

    for (plait_operation_t *operation;
         budget > 0 && (operation = plait_stage_first(session, PLAIT_STAGE_COPYING)) != NULL;
         work++) {
        if (plait_mapped_is_usable(session, plait_access_of(operation)->rkey)) {
            budget = step(operation, budget);
        } else {
            plait_access_restart(operation);
        }
    }
    return work;
}
