/* This layer's life, the order of its movers, and what it does when an operation or a lane ends. */
#include "core/bulk/loan.h"
#include "core/bulk/rdma.h"

void plait_bulk_init(plait_worker_t *worker,
                     void (*withdrawn)(plait_session_t *session, uint64_t id))
{
    plait_multimap_init(&bulk_of(worker)->exchanges);
    bulk_of(worker)->withdrawn = withdrawn;
}

void plait_bulk_cleanup(plait_worker_t *worker)
{
    plait_multimap_cleanup(&bulk_of(worker)->exchanges);
}

void plait_bulk_bind(plait_uct_host_t *host, const plait_context_t *context,
                     const plait_uct_component_t *component)
{
    host->fabric = plait_fabric_of(context, component);
    host->sink = plait_chunk_room;
    host->landed = plait_chunk_landed;
    host->completed = plait_work_completed;
}

bool plait_bulk_is_under_way(const plait_worker_t *worker)
{
    return bulk_of(worker)->exchanges.keys > 0;
}

void plait_bulk_rest(plait_session_t *session)
{
    plait_worker_cancel(session->worker, &plait_bulk_busy(session)->pace);
}

/* Records leave before chunks, which could otherwise keep them waiting for a lane. */
unsigned plait_bulk_run(plait_session_t *session)
{
    bool busy = plait_session_is_busy(session);
    unsigned work = 0;

    if (busy) {
        work += plait_schedule(session, &plait_reading_mover);
        work += plait_schedule(session, &plait_rdma_mover);
        work += plait_schedule(session, &plait_packing_mover);
        if (plait_unlikely(bulk_of(session)->loans != NULL)) {
            work += plait_schedule(session, &plait_lending_mover);
            work += plait_schedule(session, &plait_borrowing_mover);
        }
    }
    plait_records_write(session);
    plait_records_acknowledge(session);
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_lane_flush(plait_session_lane(session, slot));
    }
    return work + (busy ? plait_schedule(session, &plait_chunk_mover) : 0);
}

/* ---- The end of an operation ---- */

void plait_transfer_stop(plait_operation_t *operation)
{
    if ((operation->flags & PLAIT_OPERATION_TRANSFER) == 0) {
        return;
    }
    plait_transfer_t *transfer = bulk_of(operation);

    if (transfer->listed) {
        plait_exchange_close(operation);
    }
    if (transfer->rdma != NULL) {
        plait_rdma_end(operation);
    }
    if (transfer->total > 0) {
        plait_chunks_forget(operation);
        plait_loan_end(operation);
    }
    if (transfer->viewed && transfer->source) {
        transfer->viewed = false;
        plait_presence_withdraw(operation->worker->context);
    }
    if (transfer->exposed) {
        const plait_iface_t *iface = &link_of(operation->worker)->ifaces[transfer->exposer];

        transfer->exposed = false;
        iface->component->ops.withdraw(iface->uct, ((plait_message_source_t *)operation)->memory);
    }
}

/* No copy of a GPU's may outlive the operation. A served one's region may be gone by now, so what
 * it has not sent off is dropped. */
plait_status_t plait_transfer_release(plait_operation_t *operation, plait_status_t status)
{
    plait_status_t failure = PLAIT_OK;

    plait_transfer_stop(operation);
    if (plait_unlikely(!plait_buffer_is_host(&operation->buffer))) {
        failure = plait_buffer_settle(&operation->buffer,
                                      (operation->flags & PLAIT_OPERATION_TRANSFER) == 0 ||
                                          !bulk_of(operation)->served);
    }
    plait_order_release(operation, failure != PLAIT_OK ? failure : status);
    return failure;
}

/* An abandoned session's goodbye ends all that the peer has, and with the right cause. */
void plait_transfer_abort(plait_operation_t *operation, plait_status_t status)
{
    if (operation->session != NULL && operation->session->sending != PLAIT_SENDING_ABANDONED) {
        plait_exchange_withdraw(operation);
    }
    plait_operation_give_up(operation, status);
}

/* ---- Lanes ---- */

void plait_bulk_lane_closing(plait_lane_t *lane, bool deliver)
{
    if (plait_lane_offloads(lane)) {
        plait_work_halt(lane, deliver);
    }
    bulk_of(lane)->in.operation = NULL;
    bulk_of(lane)->out.operation = NULL;
}

void plait_bulk_stop_sources(plait_session_t *session)
{
    plait_operation_t *source;

    while ((source = plait_stage_first(session, PLAIT_STAGE_SOURCING)) != NULL) {
        plait_operation_move(source, PLAIT_STAGE_AWAITING);
    }
}

void plait_bulk_lane_dropped(plait_lane_t *lane)
{
    /* The sinks answer LANE_DOWN by asking for all that had not landed, so whatever left before
     * that answer would be sent twice. For a doubted lane they have asked already. */
    if (!plait_lane_is_doubted(lane)) {
        plait_bulk_stop_sources(lane->session);
    }
    /* Its writes can land until the peer has read of that, so flushes and later work wait for it.
     */
    if (plait_work_is_writing(lane)) {
        plait_order_note_stray_access(lane->session);
    }
}

void plait_bulk_lane_freed(plait_lane_t *lane)
{
    plait_work_free(lane);
}

void plait_bulk_renumbered(plait_session_t *session, const uint8_t *numbers)
{
    for (unsigned stage = PLAIT_STAGE_SOURCING; stage <= PLAIT_STAGE_MOVING; stage++) {
        plait_list_for_each (link, plait_stage_list(session, stage)) {
            plait_transfer_t *transfer = bulk_of(plait_operation_at(link));

            transfer->lanes = plait_lane_map_renumber(transfer->lanes, numbers);
        }
    }
}

/* The peer is alive, and no RDMA path gets to it. The transport cannot tell a firewall that turns
 * its dials away from the peer's death, so it is said here. */
void plait_bulk_reviewed(plait_session_t *session)
{
    const plait_worker_t *worker = session->worker;

    for (unsigned i = 0; i < link_of(worker)->self_index && connect_of(session)->offloading == 0 &&
                         plait_session_healthy(session) != 0;
         i++) {
        const plait_iface_t *iface = &link_of(worker)->ifaces[i];
        plait_uct_device_t remote;
        const char *obstacle =
            iface->host.fabric != NULL ? plait_rails_obstacle(session, iface, &remote) : NULL;

        if (obstacle != NULL &&
            !__atomic_exchange_n(&iface->host.fabric->warned, true, __ATOMIC_RELAXED)) {
            plait_log(&worker->settings->log, PLAIT_UCT_LOG_WARN,
                      "RDMA is present but not used: %s to the peer's %s: %s",
                      iface->component->name, remote.name, obstacle);
        }
    }
}
