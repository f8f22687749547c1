/* loop/: a worker's event loop. It owns the lock, the clock, timers, the poller, the callbacks
 * that are due, and all that decides when a thread sleeps, yields or is woken.
 *
 * It knows nothing of communication. Every other layer runs inside it. */
#ifndef PLAIT_CORE_LOOP_WORKER_H
#define PLAIT_CORE_LOOP_WORKER_H

#include "base/invariant.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/poller.h"
#include "base/timer.h"
#include "core/loop/context.h"
#include "core/stat/table.h"

/* Something to tell the application, at the end of a progress call. */
typedef struct plait_call {
    /* Open: until it is due, its owner may keep it on a list of its own. */
    plait_list_t link;
    /* Private. */
    void (*run)(struct plait_call *call);
} plait_call_t;

typedef enum plait_worker_phase {
    PLAIT_WORKER_OUTSIDE,    /* not in progress */
    PLAIT_WORKER_FOREGROUND, /* in the application's progress call */
    PLAIT_WORKER_BACKGROUND  /* in the progress thread's, which runs no callback */
} plait_worker_phase_t;

/* Who may be asleep, and has to be woken for work that no descriptor will report. */
enum {
    PLAIT_ARMED_APPLICATION = 1 << 0,
    PLAIT_ARMED_THREAD = 1 << 1
};

/* What tells the progress thread whether peers are waiting for it. */
typedef struct plait_activity {
    /* Open. */
    uint64_t posts;    /* by the application, so far */
    unsigned accesses; /* by peers, so far */
    bool transfers;    /* some are under way */
} plait_activity_t;

typedef struct plait_loop_hooks {
    /* All of progress but the callbacks. Returns the work done. */
    unsigned (*turn)(plait_worker_t *worker);
    /* Makes a descriptor fire at the next event, and returns for how long the worker may sleep. */
    uint64_t (*arm)(plait_worker_t *worker);
    /* Brings the table for plait_stat up to date. */
    void (*show)(plait_worker_t *worker);
    plait_activity_t (*activity)(const plait_worker_t *worker);
} plait_loop_hooks_t;

/* What yield.c knows of progress calls that found nothing. */
typedef struct plait_idling {
    unsigned calls;
    unsigned limit;
    uint64_t since; /* the first rest since there was work, or zero */
    uint64_t nap_until;
    uint64_t preempted_at; /* or the end of the naps that followed */
    uint64_t switches;     /* of this thread, when last counted */
    unsigned trusted_yields;
    unsigned resting; /* progress calls that have yielded; read like `round` */
} plait_idling_t;

struct plait_worker {
    /* Readable. */
    bool locked;   /* whether `lock` is used */
    bool closing;  /* it is being destroyed */
    uint8_t armed; /* PLAIT_ARMED_* */
    plait_worker_phase_t phase;
    uint64_t round; /* counts progress calls; the progress thread reads it without the lock */
    uint64_t tick;  /* the coarse clock at the last poll */
    uint64_t now;   /* the clock at the last poll */
    plait_context_t *context;
    const plait_settings_t *settings;
    uint64_t id;
    plait_thread_mode_t thread_mode;

    /* Open. */
    plait_stat_t stat;
    plait_random_t random;

    /* Private. */
    bool poll_now;
    bool thread_worked; /* since the application last armed */
    unsigned sleepers;
    uint64_t poll_until;
    plait_idling_t idling;
    plait_list_t calls;
    plait_timers_t timers;
    plait_poller_t *poller;
    const plait_loop_hooks_t *hooks;
    uint64_t quiet_until; /* no more warnings that a peer can provoke */
    plait_lock_t lock;
    pthread_t armer; /* the thread that armed last */
    struct plait_thread *thread;
};

/* loop.c */

/* Sets the last error. The loop is closed either way. */
plait_status_t plait_loop_open(plait_worker_t *worker, plait_context_t *context,
                               plait_thread_mode_t thread_mode, const plait_loop_hooks_t *hooks);
void plait_loop_close(plait_worker_t *worker);

/* Stops the progress thread, and marks the worker as closing. */
void plait_loop_stop(plait_worker_t *worker);

/* Tells plait_stat of a poll, or of a sleep that may last until `sleep_until`. */
void plait_loop_show_poll(plait_worker_t *worker, uint64_t sleep_until);

/* A warning that a peer can provoke: at most one a second, and the others at debug level. */
void plait_worker_warn(plait_worker_t *worker, const char *format, ...) PLAIT_PRINTF(2, 3);

/* ---- The lock ---- */

static inline plait_lock_t *plait_worker_lock_of(plait_worker_t *worker)
{
    return &worker->lock;
}

static inline void plait_worker_enter(plait_worker_t *worker)
{
    if (plait_unlikely(worker->locked)) {
        plait_lock_enter(&worker->lock);
    }
}

static inline void plait_worker_leave(plait_worker_t *worker)
{
    if (plait_unlikely(worker->locked)) {
        plait_lock_leave(&worker->lock);
    }
}

/* Defines the function `name`, which runs the inline function `body` inside the worker. The body is
 * compiled for each way in: with no lock, with the lock's bias, and after a wait. So neither of the
 * first two saves its arguments for a call that it does not make. */
#define PLAIT_WORKER_ENTRY(name, body, worker, parameters, arguments)                              \
    static PLAIT_APART plait_status_t body##_after_wait parameters                                 \
    {                                                                                              \
        plait_lock_t *lock = plait_worker_lock_of(worker);                                         \
                                                                                                   \
        plait_lock_enter_slowly(lock);                                                             \
        plait_status_t status = body arguments;                                                    \
                                                                                                   \
        plait_lock_leave(lock);                                                                    \
        return status;                                                                             \
    }                                                                                              \
                                                                                                   \
    static PLAIT_APART plait_status_t body##_with_lock parameters                                  \
    {                                                                                              \
        plait_hold_t *hold = plait_lock_try(plait_worker_lock_of(worker));                         \
                                                                                                   \
        if (plait_unlikely(hold == NULL)) {                                                        \
            return body##_after_wait arguments;                                                    \
        }                                                                                          \
        plait_status_t status = body arguments;                                                    \
                                                                                                   \
        plait_lock_release(hold);                                                                  \
        return status;                                                                             \
    }                                                                                              \
                                                                                                   \
    static PLAIT_APART plait_status_t body##_with_no_lock parameters                               \
    {                                                                                              \
        return body arguments;                                                                     \
    }                                                                                              \
                                                                                                   \
    plait_status_t name parameters                                                                 \
    {                                                                                              \
        return (worker)->locked ? body##_with_lock arguments : body##_with_no_lock arguments;      \
    }

/* ---- Asking for later work ---- */

/* Wakes those of PLAIT_ARMED_* that are armed. */
void plait_worker_wake(plait_worker_t *worker, unsigned whom);

/* Progress is needed, for a reason that no descriptor will report. */
static inline void plait_worker_needs_progress(plait_worker_t *worker)
{
    if (plait_unlikely(worker->armed != 0)) {
        plait_worker_wake(worker, PLAIT_ARMED_APPLICATION | PLAIT_ARMED_THREAD);
    }
}

/* For a worker that is known not to be armed. */
static inline void plait_worker_add_call(plait_worker_t *worker, plait_call_t *call,
                                         void (*run)(plait_call_t *call))
{
    call->run = run;
    plait_list_append(&worker->calls, &call->link);
}

static inline void plait_worker_call(plait_worker_t *worker, plait_call_t *call,
                                     void (*run)(plait_call_t *call))
{
    plait_worker_add_call(worker, call, run);
    plait_worker_needs_progress(worker);
}

/* Sets the timer, unless it is set to expire sooner. */
static inline void plait_worker_timer(plait_worker_t *worker, plait_timer_t *timer, uint64_t when)
{
    plait_timer_set(&worker->timers, timer, when);
    if (worker->armed) {
        plait_poller_alarm(worker->poller, when);
    }
}

static inline void plait_worker_cancel(plait_worker_t *worker, plait_timer_t *timer)
{
    plait_timer_cancel(&worker->timers, timer);
}

/* Has descriptors and timers looked at in this progress call or the next. */
static inline void plait_worker_poll_soon(plait_worker_t *worker)
{
    worker->poll_now = true;
}

/* Likewise in every progress call until `when`. */
static inline void plait_worker_poll_until(plait_worker_t *worker, uint64_t when)
{
    worker->poll_until = when;
    worker->poll_now = true;
}

static inline plait_poller_t *plait_worker_poller(const plait_worker_t *worker)
{
    return worker->poller;
}

/* ---- The steps of a progress call, in order ---- */

void plait_loop_disarm(plait_worker_t *worker);

/* False inside another progress call. */
static PLAIT_HOT bool plait_loop_begin(plait_worker_t *worker)
{
    if (plait_unlikely(worker->phase != PLAIT_WORKER_OUTSIDE)) {
        return false;
    }
    if (plait_unlikely(worker->armed != 0)) {
        plait_loop_disarm(worker);
    }
    worker->phase = PLAIT_WORKER_FOREGROUND;
    return true;
}

static PLAIT_HOT void plait_loop_count_round(plait_worker_t *worker)
{
    uint64_t tick = plait_clock_coarse();

    if (plait_unlikely(tick != worker->tick)) {
        worker->tick = tick;
        worker->poll_now = true;
    }
    __atomic_store_n(&worker->round, worker->round + 1, __ATOMIC_RELAXED);
}

static inline bool plait_loop_must_poll(const plait_worker_t *worker)
{
    return worker->poll_now;
}

static inline bool plait_loop_has_due_timers(const plait_worker_t *worker)
{
    return plait_timers_next(&worker->timers) <= worker->now;
}

/* These three return the work done. */
unsigned plait_loop_poll(plait_worker_t *worker);
unsigned plait_loop_run_timers(plait_worker_t *worker);
unsigned plait_loop_run_calls(plait_worker_t *worker);

static inline bool plait_loop_has_calls(const plait_worker_t *worker)
{
    return !plait_list_empty(&worker->calls);
}

/* Returns whether it is time for plait_loop_rest(). */
static PLAIT_HOT bool plait_loop_end(plait_worker_t *worker, unsigned work)
{
    worker->phase = PLAIT_WORKER_OUTSIDE;
    if (work == 0) {
        return plait_unlikely(++worker->idling.calls > worker->idling.limit);
    }
    worker->idling.calls = 0;
    worker->idling.since = 0;
    return false;
}

/* yield.c: follows a run of progress calls that found nothing, and sets the next run's length. */
void plait_loop_rest(plait_worker_t *worker);

/* sleep.c */

/* Arms the transports and the alarm. False if there is work now. */
bool plait_loop_prepare_sleep(plait_worker_t *worker);

/* Sleeps until there is work, and releases the lock, held once, meanwhile. Returns false if the
 * timeout came first. */
bool plait_loop_sleep(plait_worker_t *worker, int timeout_ms);

/* For a worker that is closing: sleeps for at most a millisecond, unless there is work. */
void plait_loop_doze(plait_worker_t *worker);

/* thread.c */
void plait_thread_wake(plait_worker_t *worker);
void plait_thread_stop(plait_worker_t *worker);

#endif
