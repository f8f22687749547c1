/* An operation's RDMA half: where its memory is, how it starts and ends, and its way back to
 * copying.
 */
#include "core/bulk/rdma.h"

#define MAX_SETBACKS 3 /* or a key that no device accepts would break one lane after another */

plait_rdma_t *plait_rdma_of(plait_operation_t *operation, plait_rdma_role_t role)
{
    plait_transfer_t *transfer = plait_transfer_prepare(operation);

    if (transfer->rdma == NULL && (transfer->rdma = malloc(sizeof *transfer->rdma)) != NULL) {
        memset(transfer->rdma, 0, offsetof(plait_rdma_t, keys));
        transfer->rdma->role = role;
    }
    return transfer->rdma;
}

static unsigned access_needed(const plait_operation_t *operation)
{
    if (bulk_of(operation)->rdma->role == PLAIT_RDMA_LENDER) {
        return PLAIT_UCT_REMOTE_READ;
    }
    return bulk_of(operation)->rdma->writes ? 0 : PLAIT_UCT_LOCAL_WRITE;
}

/* A region may have been refused, or mapped before a device was opened anew. */
static bool is_fit(const plait_session_t *session, const plait_registration_t *keys)
{
    plait_lane_map_for_each (slot, connect_of(session)->offloading) {
        if (!plait_registration_covers(keys, plait_session_lane(session, slot)->uct->domain)) {
            return false;
        }
    }
    return true;
}

/* A source's keys go to its sink, and a region's would open all of it for as long as it is mapped.
 * Only a get has shown that right. */
static bool may_borrow(const plait_operation_t *operation, const plait_registration_t *keys)
{
    unsigned access = access_needed(operation);

    return keys->count > 0 && (keys->span.access & access) == access &&
           (bulk_of(operation)->served || (bulk_of(operation)->rdma->role != PLAIT_RDMA_LENDER &&
                                           is_fit(operation->session, keys)));
}

/* The cache registers for writing, which would dirty a file that is only to be read. */
static uint64_t name_for_cache(const plait_region_t *region)
{
    return region != NULL && (region->registration.span.access & PLAIT_UCT_LOCAL_WRITE) != 0
               ? region->facts.key.region
               : 0;
}

static void register_transiently(plait_operation_t *operation, const plait_region_t *region)
{
    plait_worker_t *worker = operation->worker;
    plait_registration_t *local = &bulk_of(operation)->rdma->local;
    uint64_t entropy = plait_random_id(&worker->random);

    plait_registration_init(local, &operation->buffer, bulk_of(operation)->total,
                            access_needed(operation), entropy);
    uint64_t drawn = local->span.base;

    plait_registration_use_cache(worker->context, local, operation->session->salt,
                                 name_for_cache(region));
    /* A buffer that was cached already keeps the address that it has. */
    if (local->span.base != drawn) {
        plait_random_put_back(&worker->random, entropy);
    }
}

/* A served operation's memory may be registered only by its own region, whose unmap must be a
 * fence. */
static void locate(plait_operation_t *operation)
{
    plait_context_t *context = operation->worker->context;
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    bool served = bulk_of(operation)->served;
    const plait_region_t *region = served ? plait_region_lock(context, plait_served_key(operation))
                                          : plait_region_lock_around(context, &operation->buffer);

    rdma->located = true;
    if (region != NULL && may_borrow(operation, &region->registration)) {
        plait_registration_borrow(&rdma->local, &region->registration);
    } else if (!served && bulk_of(operation)->total >= PLAIT_LEAST_REGISTERED) {
        register_transiently(operation, region);
    }
    if (region != NULL) {
        plait_region_unlock(context);
    }
}

const plait_uct_registration_t *plait_rdma_keys(plait_operation_t *operation, plait_lane_t *lane)
{
    if (!bulk_of(operation)->rdma->located) {
        locate(operation);
    }
    return plait_registration_keys(operation->worker->context, &bulk_of(operation)->rdma->local,
                                   plait_lane_rdma(lane), lane->uct->domain);
}

void plait_rdma_relocate(plait_rdma_t *rdma)
{
    if (rdma->local.borrowed) {
        plait_registration_end(&rdma->local);
        rdma->located = false;
    }
}

void plait_rdma_end(plait_operation_t *operation)
{
    plait_session_t *session = operation->session;
    plait_rdma_t *rdma = bulk_of(operation)->rdma;

    if (rdma == NULL) {
        return;
    }
    plait_lane_map_for_each (slot, connect_of(session)->offloading) {
        plait_lane_t *lane = plait_session_lane(session, slot);

        if (rdma->in_flight > 0 && !plait_work_forget(lane, operation)) {
            plait_lane_drop(lane, PLAIT_OK, "a transfer ended while a device was moving it");
        }
    }
    bulk_of(operation->worker)->locked_early -= rdma->early;
    plait_registration_end(&rdma->local);
    free(rdma->received);
    free(rdma);
    bulk_of(operation)->rdma = NULL;
}

static const plait_wire_rdma_key_t *find_key(const plait_wire_rdma_key_t *keys, unsigned count,
                                             uint32_t name)
{
    for (unsigned i = 0; i < count; i++) {
        if (keys[i].name == name) {
            return &keys[i];
        }
    }
    return NULL;
}

const plait_wire_rdma_key_t *plait_rdma_far_key(const plait_rdma_t *rdma, const plait_lane_t *lane)
{
    return find_key(rdma->keys, rdma->key_count,
                    rdma->role == PLAIT_RDMA_READER ? (uint32_t)connect_of(lane)->incarnation
                                                    : lane->uct->peer_domain);
}

/* ---- Gets and puts that need nothing of their target ---- */

static bool is_direct(const plait_rkey_t *rkey, size_t length)
{
    return rkey->direct && length >= rkey->direct_from;
}

void plait_offload_prepare(plait_operation_t *operation, const plait_rkey_t *rkey, bool writes)
{
    plait_rdma_t *rdma =
        (!writes || is_direct(rkey, operation->buffer.length)) && rkey->key_count > 0
            ? plait_rdma_of(operation, PLAIT_RDMA_UNASKED)
            : NULL;

    if (rdma != NULL) {
        rdma->writes = writes;
        rdma->shift = rkey->base - rkey->facts.address;
        rdma->to_gpu = writes && rkey->direct_to_gpu;
        rdma->key_count = rkey->key_count;
        memcpy(rdma->keys, rkey->keys, rkey->key_count * sizeof *rkey->keys);
    }
}

/* Work would overtake what a fence has put before it, unless that is known to be applied. A write
 * needs a lane that the target holds too, or the target could not be made to close it. */
static bool reaches(const plait_session_t *session, const plait_wire_rdma_key_t *keys,
                    unsigned count, bool writes)
{
    if (plait_order_is_fenced(session)) {
        return false;
    }
    plait_lane_map_for_each (slot, plait_session_work_lanes(session)) {
        const plait_lane_t *lane = plait_session_lane(session, slot);

        if ((lane->heard || !writes) && find_key(keys, count, lane->uct->peer_domain) != NULL) {
            return true;
        }
    }
    return false;
}

bool plait_offload_writes(const plait_session_t *session, const plait_rkey_t *rkey, size_t length)
{
    return is_direct(rkey, length) && reaches(session, rkey->keys, rkey->key_count, true);
}

bool plait_offload_start(plait_operation_t *operation, const plait_wire_extent_t *extents)
{
    plait_session_t *session = operation->session;
    plait_rdma_t *rdma =
        (operation->flags & PLAIT_OPERATION_TRANSFER) != 0 ? bulk_of(operation)->rdma : NULL;

    if (rdma == NULL) {
        return false;
    }
    if (!reaches(session, rdma->keys, rdma->key_count, bulk_of(operation)->rdma->writes)) {
        plait_rdma_end(operation);
        return false;
    }
    plait_list_t *moving = plait_stage_list(session, PLAIT_STAGE_MOVING);
    bool first = plait_list_empty(moving) ||
                 bulk_of(plait_operation_at(moving->prev))->rdma->round != operation->worker->round;

    rdma->round = operation->worker->round;
    rdma->extents = extents;
    plait_exchange_new_id(operation);
    plait_transfer_expect(operation, operation->buffer.length);
    operation->flags &= ~(uint32_t)PLAIT_OPERATION_BEGUN;
    bulk_of(operation)->lanes = plait_steer_wish(operation).lanes;
    plait_operation_move(operation, PLAIT_STAGE_MOVING);
    /* The rest of a burst share a doorbell. */
    if (first) {
        plait_schedule(session, &plait_rdma_mover);
    } else {
        plait_session_wake(session);
    }
    return true;
}

/* A put thus follows the LANE_DOWN that makes the target close the lane of its lost writes. */
static void requeue(plait_operation_t *operation)
{
    plait_exchange_close(operation);
    plait_rdma_end(operation);
    plait_queue_return(operation);
    plait_session_wake(operation->session);
}

void plait_rdma_give_up(plait_operation_t *operation, bool for_good)
{
    if (bulk_of(operation)->rdma->role == PLAIT_RDMA_UNASKED) {
        requeue(operation);
        return;
    }
    if (for_good || ++bulk_of(operation)->rdma->setbacks >= MAX_SETBACKS) {
        bulk_of(operation)->copied = true;
    }
    plait_transfer_pull_all(operation);
}
