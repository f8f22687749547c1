/* Fences and flushes.
 *
 * Both wait at the head of the queue for earlier one-sided operations. A flush then waits for one
 * record number to be confirmed, so no change of lanes can concern it. */
#include "core/session/session.h"

/* The record whose confirmation completes a flush with these flags. None overtakes an earlier one,
 * or it would take the fault that the earlier one has to report. */
static uint64_t flush_target(plait_session_t *session, uint32_t flags)
{
    return (flags & PLAIT_OP_ONE_SIDED) != 0 &&
                   plait_list_empty(plait_stage_list(session, PLAIT_STAGE_CONFIRMING))
               ? session->blind_seq
               : session->posted_seq;
}

static plait_status_t take_fault(plait_session_t *session)
{
    plait_status_t fault = session->fault;

    session->fault = PLAIT_OK;
    return fault;
}

/* What an ended session has lost, once. */
static plait_status_t take_loss(plait_session_t *session, uint32_t flags)
{
    plait_status_t status = take_fault(session);

    if (session->lost_work && (flags & PLAIT_OP_ONE_SIDED) == 0) {
        session->lost_work = false;
        return status != PLAIT_OK ? status : session->status;
    }
    return status;
}

void plait_flush_bequeath(plait_session_t *session)
{
    plait_status_t loss = take_loss(session, 0);

    if (session->worker->loss == PLAIT_OK) {
        session->worker->loss = loss;
    }
}

/* These leave no trace in a session, so a worker's flush or fence must do this by itself. */
static void order_mapped_accesses(void)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* Later records follow the earlier ones anyway. A later direct access must wait for their
 * acknowledgement, which a ring does not send unasked. */
static void pass_fence(plait_session_t *session, bool ask)
{
    order_mapped_accesses();
    /* What follows a fence is often the flag that the peer waits for, so it is not held back. */
    session->records.burst_round = ask ? UINT64_MAX : session->records.burst_round;
    if (ask && session->fenced_seq != session->blind_seq && session->records.ring != NULL) {
        plait_record_send(session, PLAIT_RECORD_SYNC, 0, 0, 0);
    }
    session->fenced_seq = session->blind_seq;
}

bool plait_barrier_start(plait_task_t *task)
{
    plait_session_t *session = task->session;
    bool is_flush = task->kind == PLAIT_TASK_FLUSH;
    bool covers_streams = is_flush && (task->flags & PLAIT_OP_ONE_SIDED) == 0;

    if (session->one_sided_begun > 0 ||
        (covers_streams && !plait_list_empty(plait_stage_list(session, PLAIT_STAGE_PARKED)))) {
        return false;
    }
    pass_fence(session, !is_flush);
    if (!is_flush) {
        plait_task_finish(task, PLAIT_OK, PLAIT_EFFECT_DONE);
        return true;
    }
    task->flush.seq = flush_target(session, task->flags);
    plait_task_move(task, PLAIT_STAGE_CONFIRMING);
    if (task->flush.seq <= session->records.confirmed) {
        plait_flush_settle(session);
        return true;
    }
    uint8_t *body = plait_record_begin(session, 0);

    if (body != NULL) {
        plait_record_end(session, body, 0, PLAIT_RECORD_SYNC, 0, 0);
    }
    return true;
}

bool plait_flush_on_sync(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    (void)body;
    if ((frame->flags & PLAIT_SYNC_ACK) != 0) {
        session->records.ack_due = true;
        plait_session_wake(session);
    } else {
        plait_record_send(session, PLAIT_RECORD_NOP, 0, 0, 0);
    }
    return true;
}

void plait_flush_settle(plait_session_t *session)
{
    bool ended = session->state == PLAIT_SESSION_ENDED;

    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_CONFIRMING)) {
        plait_task_t *task = plait_task_at(link);

        /* Once no answer can come, a bare acknowledgement has to do; accesses whose answers were
         * lost are in the session's fault by then. */
        if (task->flush.seq <= (ended ? session->records.acked : session->records.confirmed)) {
            plait_status_t status = take_fault(session);

            plait_task_finish(task, status,
                              status == PLAIT_OK ? PLAIT_EFFECT_DONE : PLAIT_EFFECT_MAYBE);
        } else if (ended) {
            take_loss(session, task->flags);
            plait_task_finish(task, session->status, PLAIT_EFFECT_MAYBE);
        } else {
            break; /* their targets only rise */
        }
    }
}

static plait_task_t *relative_at(plait_list_t *link)
{
    return plait_container_of(link, plait_task_t, flush.family);
}

/* Reports the first error once the last endpoint's flush is in. */
static void note_outcome(plait_task_t *parent, plait_status_t status, bool may_finish)
{
    if (parent->result == PLAIT_OK) {
        parent->result = (int16_t)status;
    }
    if (may_finish && plait_list_empty(&parent->flush.family)) {
        plait_task_finish(parent, parent->result,
                          parent->result == PLAIT_OK ? PLAIT_EFFECT_DONE : PLAIT_EFFECT_MAYBE);
    }
}

void plait_flush_finished(plait_task_t *task, plait_status_t status)
{
    plait_task_t *parent = task->flush.parent;

    if (task->kind == PLAIT_TASK_WORKER_FLUSH) {
        while (!plait_list_empty(&task->flush.family)) {
            plait_task_t *child = relative_at(plait_list_pop(&task->flush.family));

            child->flush.parent = NULL;
            plait_task_abort(child, PLAIT_ERR_CANCELED);
        }
    } else if (parent != NULL) {
        plait_list_remove(&task->flush.family);
        note_outcome(parent, status, (parent->flags & PLAIT_TASK_POSTING) == 0);
    }
}

/* Whether a flush would have nothing to wait for. */
static bool is_settled(plait_session_t *session, uint32_t flags)
{
    if (session->one_sided > 0 || flush_target(session, flags) > session->records.confirmed) {
        return false;
    }
    /* Even a one-sided flush lets earlier sends leave first, as programs built for UCX expect. */
    if (!plait_list_empty(&session->queue)) {
        return false;
    }
    /* A client's flush is also how it waits for the listener's decision. */
    return (flags & PLAIT_OP_ONE_SIDED) != 0 ||
           (plait_list_empty(plait_stage_list(session, PLAIT_STAGE_PARKED)) &&
            (session->ep->origin != PLAIT_EP_CLIENT || session->state == PLAIT_SESSION_JOINED));
}

/* The outcome of a flush that need not wait, or PLAIT_PENDING. Sets the last error. */
static plait_status_t flush_at_once(plait_session_t *session, uint32_t flags)
{
    plait_status_t status;

    if (session->state != PLAIT_SESSION_ENDED) {
        if (!is_settled(session, flags)) {
            return PLAIT_PENDING;
        }
        pass_fence(session, false);
        status = take_fault(session);
        return status == PLAIT_OK ? PLAIT_OK
                                  : plait_fail(status, "an earlier put, get or atomic failed: %s",
                                               plait_status_string(status));
    }
    /* A peer that took everything and then left has done nothing wrong. */
    status = take_loss(session, flags);
    if (status == PLAIT_OK && (session->status != PLAIT_ERR_CLOSED ||
                               flush_target(session, flags) > session->records.acked)) {
        status = session->status;
    }
    return status == PLAIT_OK ? PLAIT_OK : plait_fail(status, "%s", plait_session_reason(session));
}

static plait_status_t flush_session(plait_session_t *session, const plait_op_params_t *params,
                                    plait_op_t *op, plait_task_t *parent)
{
    plait_status_t status = session != NULL ? flush_at_once(session, params->flags) : PLAIT_OK;

    if (status != PLAIT_PENDING) {
        return plait_op_end(op, params, status, 0);
    }
    plait_task_t *task = plait_task_begin(session->worker, PLAIT_TASK_FLUSH, params, op);

    if (task == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    plait_task_attach(task, session);
    task->flush.parent = parent;
    if (parent != NULL) {
        plait_list_append(&parent->flush.family, &task->flush.family);
    }
    status = plait_queue_post(session, task, params);
    plait_records_dispatch(session);
    return status;
}

static plait_status_t check_flush(const plait_worker_t *worker, const plait_op_params_t *params,
                                  plait_op_t *op)
{
    if (params == NULL) {
        return plait_op_end(op, NULL, PLAIT_ERR_INVALID, 0);
    }
    if (op == NULL) {
        return plait_fail(PLAIT_ERR_INVALID, "a flush needs an operation");
    }
    if (worker->closing) {
        return plait_op_end(op, params,
                            plait_fail(PLAIT_ERR_CANCELED, "the worker is being destroyed"), 0);
    }
    return PLAIT_OK;
}

plait_status_t plait_ep_flush(plait_ep_t *ep, const plait_op_params_t *params, plait_op_t *op)
{
    plait_op_params_t storage;

    params = plait_op_params(params, &storage);
    plait_worker_enter(ep->worker);
    plait_status_t status = check_flush(ep->worker, params, op);

    if (status == PLAIT_OK) {
        status = flush_session(ep->session, params, op, NULL);
    }
    plait_worker_leave(ep->worker);
    return status;
}

/* Takes the session off the worker's list if no flush or fence would find anything in it. */
static plait_session_t *review(plait_list_t *link)
{
    plait_session_t *session = plait_container_of(link, plait_session_t, unflushed_link);

    if (session->fault == PLAIT_OK && (session->state == PLAIT_SESSION_ENDED
                                           ? !session->lost_work
                                           : session->outgoing == 0 && is_settled(session, 0))) {
        plait_list_remove(link);
    }
    return session;
}

static plait_status_t flush_worker(plait_worker_t *worker, const plait_op_params_t *params,
                                   plait_op_t *op)
{
    const plait_op_params_t each = PLAIT_INIT(each, .flags = params->flags);
    plait_task_t *parent = plait_task_begin(worker, PLAIT_TASK_WORKER_FLUSH, params, op);

    order_mapped_accesses();
    parent->flush.parent = NULL;
    plait_list_init(&parent->flush.family);
    if ((params->flags & PLAIT_OP_ONE_SIDED) == 0) {
        note_outcome(parent, worker->loss, false);
        worker->loss = PLAIT_OK;
    }
    plait_list_for_each (link, &worker->unflushed) {
        plait_session_t *session = review(link);
        /* An endpoint that failed earlier spoils only the first flush after it lost something. */
        plait_status_t status = session->state == PLAIT_SESSION_ENDED
                                    ? take_loss(session, params->flags)
                                    : flush_session(session, &each, NULL, parent);

        note_outcome(parent, status != PLAIT_PENDING ? status : PLAIT_OK, false);
    }
    note_outcome(parent, PLAIT_OK, true);
    return plait_task_posted(parent, params);
}

plait_status_t plait_worker_flush(plait_worker_t *worker, const plait_op_params_t *params,
                                  plait_op_t *op)
{
    plait_op_params_t storage;

    params = plait_op_params(params, &storage);
    plait_worker_enter(worker);
    plait_status_t status = check_flush(worker, params, op);

    if (status == PLAIT_OK) {
        status = flush_worker(worker, params, op);
    }
    plait_worker_leave(worker);
    return status;
}

static plait_status_t fence_session(plait_session_t *session)
{
    const plait_op_params_t *params = plait_op_params(NULL, NULL);

    if (session == NULL || session->state == PLAIT_SESSION_ENDED) {
        return PLAIT_OK;
    }
    if (session->one_sided == 0) {
        pass_fence(session, true);
        return PLAIT_OK;
    }
    plait_task_t *task = plait_task_begin(session->worker, PLAIT_TASK_FENCE, params, NULL);

    if (task == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    plait_task_attach(task, session);
    plait_queue_post(session, task, params);
    return PLAIT_OK;
}

plait_status_t plait_ep_fence(plait_ep_t *ep)
{
    plait_worker_enter(ep->worker);
    plait_status_t status = fence_session(ep->session);

    plait_worker_leave(ep->worker);
    return status;
}

plait_status_t plait_worker_fence(plait_worker_t *worker)
{
    plait_status_t status = PLAIT_OK;

    plait_worker_enter(worker);
    order_mapped_accesses();
    plait_list_for_each (link, &worker->unflushed) {
        if (status == PLAIT_OK) {
            status = fence_session(review(link));
        }
    }
    plait_worker_leave(worker);
    return status;
}
