/* A progress call, through all the layers. */
#include "core/worker/worker.h"

#define WAIT_SPINS 4096 /* idle calls before plait_op_wait() sleeps */

static PLAIT_APART unsigned serve_sessions(plait_worker_t *worker)
{
    return plait_sessions_serve(worker, plait_session_serve);
}

static PLAIT_HOT unsigned serve_awake(plait_worker_t *worker)
{
    return plait_likely(!plait_sessions_are_awake(worker)) ? 0 : serve_sessions(worker);
}

static PLAIT_HOT unsigned settle(plait_worker_t *worker)
{
    unsigned work = serve_awake(worker);

    if (plait_unlikely(plait_connect_needs_reap(worker))) {
        plait_connect_reap(worker);
    }
    return work;
}

static PLAIT_APART unsigned poll_system(plait_worker_t *worker)
{
    unsigned work = plait_loop_poll(worker);

    plait_ifaces_progress_idle(worker, &work);
    /* Rings and busy sockets are not in the poll set, and were last read before the clock was. A
     * timer must not take what has come since for something that did not come. */
    if (plait_loop_has_due_timers(worker)) {
        plait_ifaces_progress(worker, &work);
    }
    plait_mem_tidy(worker->context, worker->now);
    return work + plait_loop_run_timers(worker);
}

static PLAIT_HOT unsigned turn(plait_worker_t *worker)
{
    unsigned work = serve_awake(worker);

    plait_loop_count_round(worker);
    plait_ifaces_progress(worker, &work);
    if (plait_unlikely(plait_loop_must_poll(worker))) {
        work += poll_system(worker);
    }
    return work + settle(worker);
}

unsigned plait_worker_turn(plait_worker_t *worker)
{
    return turn(worker);
}

uint64_t plait_worker_arm_layers(plait_worker_t *worker)
{
    return plait_sessions_are_awake(worker) || plait_connect_needs_reap(worker)
               ? 0
               : plait_ifaces_arm(worker);
}

static PLAIT_HOT unsigned run_calls(plait_worker_t *worker)
{
    unsigned work = plait_loop_run_calls(worker);

    return work + settle(worker);
}

/* Returns whether it is time to rest. */
static PLAIT_HOT bool progress(plait_worker_t *worker, unsigned *work)
{
    if (!plait_loop_begin(worker)) {
        *work = 0;
        return false;
    }
    *work = turn(worker);
    if (plait_loop_has_calls(worker)) {
        *work += run_calls(worker);
    }
    return plait_loop_end(worker, *work);
}

/* A rest leaves the worker, and may come back in by another way than the bias. */
static PLAIT_APART unsigned rest_and_leave(plait_worker_t *worker)
{
    plait_loop_rest(worker);
    plait_worker_leave(worker);
    return 0;
}

static PLAIT_APART unsigned progress_after_wait(plait_worker_t *worker)
{
    unsigned work;

    plait_lock_enter_slowly(plait_worker_lock_of(worker));
    if (progress(worker, &work)) {
        return rest_and_leave(worker);
    }
    plait_lock_leave(plait_worker_lock_of(worker));
    return work;
}

unsigned plait_worker_progress(plait_worker_t *worker)
{
    unsigned work;

    if (!worker->locked) {
        return progress(worker, &work) ? rest_and_leave(worker) : work;
    }
    plait_hold_t *hold = plait_lock_try(plait_worker_lock_of(worker));

    if (plait_unlikely(hold == NULL)) {
        return progress_after_wait(worker);
    }
    if (progress(worker, &work)) {
        return rest_and_leave(worker);
    }
    plait_lock_release(hold);
    return work;
}

plait_status_t plait_op_wait(plait_worker_t *worker, plait_op_t *op)
{
    unsigned idle = 0;

    plait_worker_enter(worker);
    bool nested = worker->phase != PLAIT_WORKER_OUTSIDE;

    plait_worker_leave(worker);
    while (!nested && plait_op_status(op) == PLAIT_PENDING) {
        if (plait_worker_progress(worker) > 0) {
            idle = 0;
        } else if (++idle >= WAIT_SPINS) {
            /* Under the lock, so that no other thread ends it between the look and the sleep. */
            plait_worker_enter(worker);
            if (plait_op_status(op) == PLAIT_PENDING) {
                plait_loop_sleep(worker, -1);
            }
            plait_worker_leave(worker);
        }
    }
    if (plait_op_status(op) < PLAIT_OK) {
        plait_op_recall_reason(op);
    }
    return plait_op_status(op);
}
