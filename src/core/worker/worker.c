/* Creating, describing and destroying a worker. */
#include "core/worker/worker.h"
#include "base/minmax.h"
#include "base/sized.h"

static void free_worker(plait_worker_t *worker)
{
    plait_connect_cleanup(worker);
    plait_proto_cleanup(worker);
    plait_bulk_cleanup(worker);
    plait_order_cleanup(worker);
    plait_stages_cleanup(worker);
    plait_link_cleanup(worker);
    plait_loop_close(worker);
    free(worker);
}

plait_status_t plait_worker_create(plait_context_t *context,
                                   const plait_worker_params_t *user_params,
                                   plait_worker_t **result)
{
    plait_worker_params_t params;
    plait_status_t status = plait_sized_read(&params, sizeof params, user_params);

    if (status != PLAIT_OK) {
        return status;
    }
    if (plait_context_is_inherited(context)) {
        return plait_fail(PLAIT_ERR_INVALID, "a forked child needs a context of its own");
    }
    if (params.thread_mode > PLAIT_THREAD_MULTI) {
        return plait_fail(PLAIT_ERR_INVALID, "%d is not a thread mode", (int)params.thread_mode);
    }
    if (params.max_header > PLAIT_MAX_LONG_HEADER) {
        return plait_fail(PLAIT_ERR_LIMIT, "max_header is %zu, and the limit is %d",
                          params.max_header, PLAIT_MAX_LONG_HEADER);
    }
    plait_proto_worker_t *parts = calloc(1, sizeof *parts);
    plait_worker_t *worker = (plait_worker_t *)parts;

    if (worker == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a worker");
    }
    status = plait_worker_wire(worker, context, &params);
    if (status == PLAIT_OK && worker->settings->progress_thread) {
        status = plait_worker_start_thread(worker);
    }
    if (status != PLAIT_OK) {
        free_worker(worker);
        return status;
    }
    *result = worker;
    return PLAIT_OK;
}

/* A ring takes frames as before, and its failure is reported only after all that the peer sent. */
static bool is_deserted(const plait_lane_t *lane)
{
    const uint32_t *closed = lane->uct->peer_closed;

    return closed != NULL && __atomic_load_n(closed, __ATOMIC_ACQUIRE) != 0;
}

/* Whether all but its goodbye is where closing the lanes cannot lose it. */
static bool is_delivered(plait_session_t *session)
{
    const plait_records_t *records = &session->records;

    if (session->state != PLAIT_SESSION_JOINED || records->acked + 1 >= records->numbered) {
        return true;
    }
    return records->carrier != NULL && records->unsent == 0 && !is_deserted(records->carrier) &&
           plait_lane_health(records->carrier).backlog == 0;
}

/* Ends the sessions that are delivered, or all of them. Returns whether any is left. */
static bool end_sessions(plait_worker_t *worker, bool all)
{
    bool left = false;

    plait_sessions_for_each (session, worker) {
        if (plait_close_has_left_sends(session)) {
            char name[PLAIT_EP_NAME_SIZE];

            if (!all) {
                left = true;
                continue;
            }
            plait_worker_warn(worker, "%s never received %u of the messages of a closed endpoint",
                              plait_ep_name(session->ep, name), plait_session_outgoing(session));
        }
        plait_close_abandon(session);
        if (all || is_delivered(session)) {
            plait_session_end(session, PLAIT_ERR_CANCELED, "its worker was destroyed");
        } else {
            left = true;
        }
    }
    return left;
}

static void linger(plait_worker_t *worker)
{
    uint64_t deadline = plait_sum(plait_clock(), worker->settings->linger_ns);

    plait_sessions_for_each (session, worker) {
        if (!plait_close_has_left_sends(session)) {
            plait_close_abandon(session);
        }
    }
    /* A lane may have broken since the last progress call, with records that then need a replay. */
    plait_worker_poll_soon(worker);
    plait_worker_turn(worker);
    while (end_sessions(worker, plait_clock() >= deadline)) {
        plait_worker_poll_soon(worker);
        if (plait_worker_turn(worker) == 0) {
            plait_loop_doze(worker);
        }
    }
}

void plait_worker_destroy(plait_worker_t *worker)
{
    if (worker == NULL || plait_context_is_inherited(worker->context)) {
        return;
    }
    plait_loop_stop(worker);
    /* The rest is one long progress call. Outside one a control record is written at once, even
     * from inside the write that gave cause for it. */
    plait_loop_begin(worker);
    plait_proto_cancel_receives(worker);
    linger(worker);
    plait_loop_run_calls(worker);
    plait_proto_drop_messages(worker);
    plait_connect_stop(worker);
    plait_report_print(worker);
    free_worker(worker);
}

plait_status_t plait_worker_query(plait_worker_t *worker, plait_worker_info_t *info)
{
    plait_worker_enter(worker);
    plait_bytes_t address = plait_connect_lend_address(worker);
    plait_worker_info_t ours = {.id = worker->id,
                                .thread_mode = worker->thread_mode,
                                .address = address.data,
                                .address_length = address.length,
                                .fd = plait_poller_fd(plait_worker_poller(worker)),
                                .unmatched_bytes = proto_of(worker)->budget.unmatched_bytes};

    plait_worker_leave(worker);
    return plait_sized_write(info, &ours, sizeof ours);
}

plait_status_t plait_worker_traffic(plait_worker_t *worker, unsigned index,
                                    plait_traffic_info_t *info)
{
    if (index > link_of(worker)->self_index) {
        return plait_fail(PLAIT_ERR_NOT_FOUND, "there is no transport number %u", index);
    }
    plait_worker_enter(worker);
    const plait_iface_t *iface = &link_of(worker)->ifaces[index];
    plait_traffic_info_t ours = {.transport = iface->component->name,
                                 .counters = plait_connect_count(iface),
                                 .direct_bytes = worker->stat.head->direct_bytes[index],
                                 .encrypted_bytes = iface->encrypted_bytes};

    /* A connection manager's channel serves as a lane of its transport. */
    for (unsigned i = link_of(worker)->self_index + 1; i < link_of(worker)->iface_count; i++) {
        const char *transport = link_of(worker)->ifaces[i].component->transport;

        if (transport != NULL && strcmp(transport, ours.transport) == 0) {
            ours.encrypted_bytes += link_of(worker)->ifaces[i].encrypted_bytes;
        }
    }
    plait_worker_leave(worker);
    return plait_sized_write(info, &ours, sizeof ours);
}
