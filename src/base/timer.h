/* Intrusive timers in a pairing heap, so that setting one never allocates. */
#ifndef PLAIT_BASE_TIMER_H
#define PLAIT_BASE_TIMER_H

#include "base/platform.h"
#include <stdbool.h>

/* Zeroed, it is not set. */
typedef struct plait_timer {
    struct plait_timer **from; /* the pointer to this timer, while it is set */
    struct plait_timer *child;
    struct plait_timer *sibling;
    uint64_t when;
    void (*expire)(struct plait_timer *timer);
} plait_timer_t;

typedef struct plait_timers {
    plait_timer_t *root;
} plait_timers_t;

static inline bool plait_timer_is_set(const plait_timer_t *timer)
{
    return timer->from != NULL;
}

static inline uint64_t plait_timers_next(const plait_timers_t *timers)
{
    return timers->root != NULL ? timers->root->when : PLAIT_NEVER;
}

/* Sets the timer, unless it is set to expire sooner. */
void plait_timer_set(plait_timers_t *timers, plait_timer_t *timer, uint64_t when);
void plait_timer_cancel(plait_timers_t *timers, plait_timer_t *timer);

/* Expires the timers that are due, earliest first, and returns how many. One that sets itself must
 * choose a later time. */
unsigned plait_timers_run(plait_timers_t *timers, uint64_t now);

#endif
