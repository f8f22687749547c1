/* Sleeping until progress is needed, and waking those who sleep. */
#include "base/minmax.h"
#include "core/loop/worker.h"

void plait_worker_wake(plait_worker_t *worker, unsigned whom)
{
    whom &= worker->armed;
    worker->armed &= (uint8_t)~whom;
    if ((whom & PLAIT_ARMED_APPLICATION) != 0) {
        plait_poller_signal(worker->poller);
    }
    if ((whom & PLAIT_ARMED_THREAD) != 0) {
        plait_thread_wake(worker);
    }
}

/* This progress call may take the event that another thread sleeps for. */
PLAIT_APART void plait_loop_disarm(plait_worker_t *worker)
{
    bool other_sleeps = worker->sleepers > 0 || (worker->thread_mode != PLAIT_THREAD_SINGLE &&
                                                 !pthread_equal(worker->armer, pthread_self()));

    plait_worker_wake(worker, PLAIT_ARMED_THREAD | (other_sleeps ? PLAIT_ARMED_APPLICATION : 0));
    worker->armed = 0;
}

bool plait_loop_prepare_sleep(plait_worker_t *worker)
{
    worker->poll_now = true;
    uint64_t limit = worker->hooks->arm(worker);

    if (limit == 0) {
        return false;
    }
    uint64_t alarm = plait_min(plait_timers_next(&worker->timers), plait_sum(plait_clock(), limit));

    plait_poller_alarm(worker->poller, alarm);
    plait_loop_show_poll(worker, alarm);
    return true;
}

void plait_loop_doze(plait_worker_t *worker)
{
    if (plait_loop_prepare_sleep(worker)) {
        plait_poller_take_signal(worker->poller);
        plait_poller_sleep(worker->poller, 1);
    }
}

/* The last sleeper has returned, and may never make another call. */
static void show_woken(plait_worker_t *worker)
{
    if ((worker->armed & PLAIT_ARMED_THREAD) == 0) {
        worker->stat.head->polled_at = plait_clock_coarse();
        worker->stat.head->sleep_until = 0;
    }
}

static bool arm(plait_worker_t *worker)
{
    /* A signal is left for those asleep, the last of whom takes it. */
    bool news = (worker->sleepers == 0 && plait_poller_take_signal(worker->poller)) ||
                worker->thread_worked;

    worker->thread_worked = false;
    worker->armer = pthread_self();
    if (!news && worker->phase == PLAIT_WORKER_OUTSIDE && plait_list_empty(&worker->calls) &&
        plait_loop_prepare_sleep(worker)) {
        worker->armed |= PLAIT_ARMED_APPLICATION;
        if (worker->locked) {
            plait_lock_end_turn(&worker->lock, false);
        }
        return true;
    }
    if (worker->sleepers > 0) {
        plait_worker_wake(worker, PLAIT_ARMED_APPLICATION);
    }
    worker->armed &= (uint8_t)~PLAIT_ARMED_APPLICATION;
    return false;
}

plait_status_t plait_worker_arm(plait_worker_t *worker)
{
    plait_worker_enter(worker);
    bool armed = arm(worker);

    plait_worker_leave(worker);
    return armed ? PLAIT_OK : PLAIT_ERR_BUSY;
}

bool plait_loop_sleep(plait_worker_t *worker, int timeout_ms)
{
    bool woken = true;

    if (arm(worker)) {
        worker->sleepers++;
        plait_worker_leave(worker);
        woken = plait_poller_sleep(worker->poller, timeout_ms);
        plait_worker_enter(worker);
        worker->poll_now = true;
        if (--worker->sleepers == 0) {
            worker->armed &= (uint8_t)~PLAIT_ARMED_APPLICATION;
            woken |= plait_poller_take_signal(worker->poller);
            show_woken(worker);
        }
    }
    return woken;
}

plait_status_t plait_worker_wait(plait_worker_t *worker, int timeout_ms)
{
    plait_worker_enter(worker);
    bool woken = plait_loop_sleep(worker, timeout_ms);

    plait_worker_leave(worker);
    return woken ? PLAIT_OK : PLAIT_ERR_DEADLINE;
}

void plait_worker_signal(plait_worker_t *worker)
{
    plait_poller_signal(worker->poller);
}
