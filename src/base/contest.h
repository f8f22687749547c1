/* Keeps choosing the cheaper of two ways, where only trying them can tell. Work goes in turns. Now
 * and then a trial takes one turn the plain way and one the other way, and compares their costs. */
#ifndef PLAIT_BASE_CONTEST_H
#define PLAIT_BASE_CONTEST_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PLAIT_CONTEST_LEAST_PERIOD = 8, /* turns between two trials */
    PLAIT_CONTEST_MOST_PERIOD = 512,
    PLAIT_CONTEST_MOST_VOTES = 2 /* so one disturbed trial changes nothing */
};

/* Zeroed, it starts with a trial. */
typedef struct plait_contest {
    uint64_t plain_cost;
    uint16_t turns; /* since the last trial */
    uint16_t period;
    int votes; /* of recent trials, for the other way */
} plait_contest_t;

static inline bool plait_contest_other_leads(const plait_contest_t *contest)
{
    return contest->votes > 0;
}

static inline bool plait_contest_is_trial(const plait_contest_t *contest)
{
    return contest->turns >= contest->period;
}

/* Whether this turn goes the other way. */
static inline bool plait_contest_says_other(const plait_contest_t *contest)
{
    return plait_contest_is_trial(contest) ? contest->turns > contest->period
                                           : plait_contest_other_leads(contest);
}

/* Ends a turn, whose cost counts only in a trial. Trials grow rare while they agree. */
static inline void plait_contest_score(plait_contest_t *contest, uint64_t cost)
{
    if (contest->turns++ <= contest->period) {
        contest->plain_cost = cost;
        return;
    }
    int vote = cost < contest->plain_cost ? 1 : -1;

    contest->turns = 0;
    if (contest->votes != (vote > 0 ? PLAIT_CONTEST_MOST_VOTES : 1 - PLAIT_CONTEST_MOST_VOTES)) {
        contest->votes += vote;
        contest->period = PLAIT_CONTEST_LEAST_PERIOD;
    } else if (contest->period < PLAIT_CONTEST_MOST_PERIOD) {
        contest->period *= 2;
    }
}

#endif
