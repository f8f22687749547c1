/* Intrusive timers in a pairing heap. */
#include "base/timer.h"

static void attach(plait_timer_t **from, plait_timer_t *timer)
{
    *from = timer;
    if (timer != NULL) {
        timer->from = from;
    }
}

/* Joins two heaps, either of which may be empty. The result's own links are left to the caller. */
static plait_timer_t *meld(plait_timer_t *a, plait_timer_t *b)
{
    if (a == NULL || b == NULL) {
        return a != NULL ? a : b;
    }
    plait_timer_t *early = b->when < a->when ? b : a;
    plait_timer_t *late = early == a ? b : a;

    attach(&late->sibling, early->child);
    attach(&early->child, late);
    return early;
}

/* Pairs from the left, then folds from the right: the two passes keep the heap shallow. */
static plait_timer_t *meld_siblings(plait_timer_t *first)
{
    plait_timer_t *pairs = NULL;
    plait_timer_t *heap = NULL;

    while (first != NULL) {
        plait_timer_t *second = first->sibling;
        plait_timer_t *rest = second != NULL ? second->sibling : NULL;
        plait_timer_t *pair = meld(first, second);

        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs != NULL) {
        plait_timer_t *rest = pairs->sibling;

        heap = meld(heap, pairs);
        pairs = rest;
    }
    return heap;
}

static void add_heap(plait_timers_t *timers, plait_timer_t *heap)
{
    attach(&timers->root, meld(timers->root, heap));
    if (timers->root != NULL) {
        timers->root->sibling = NULL;
    }
}

void plait_timer_cancel(plait_timers_t *timers, plait_timer_t *timer)
{
    if (plait_timer_is_set(timer)) {
        attach(timer->from, timer->sibling);
        timer->from = NULL;
        add_heap(timers, meld_siblings(timer->child));
    }
}

void plait_timer_set(plait_timers_t *timers, plait_timer_t *timer, uint64_t when)
{
    if (plait_timer_is_set(timer) && timer->when <= when) {
        return;
    }
    plait_timer_cancel(timers, timer);
    timer->when = when;
    timer->child = NULL;
    add_heap(timers, timer);
}

unsigned plait_timers_run(plait_timers_t *timers, uint64_t now)
{
    unsigned count = 0;

    for (; timers->root != NULL && timers->root->when <= now; count++) {
        plait_timer_t *timer = timers->root;

        plait_timer_cancel(timers, timer);
        timer->expire(timer);
    }
    return count;
}
