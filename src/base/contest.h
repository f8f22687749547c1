/* Keeps choosing the cheapest of a few ways, where only trying them can tell. Work goes in turns.
 * Now and then a trial takes one turn the leading way and one a rival way, and compares their
 * costs. */
#ifndef PLAIT_BASE_CONTEST_H
#define PLAIT_BASE_CONTEST_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PLAIT_CONTEST_LEAST_PERIOD = 8, /* turns between two trials */
    PLAIT_CONTEST_MOST_PERIOD = 512
};

/* Zeroed, it starts with way 0 in the lead, and a trial of each rival. */
typedef struct plait_contest {
    uint64_t leader_cost;
    uint16_t turns; /* since the last trial */
    uint16_t period;
    uint8_t leader;
    uint8_t beaten; /* rivals, since all were last tried */
    bool sure;      /* the leader has won its last trial, so one disturbed trial changes nothing */
} plait_contest_t;

static inline bool plait_contest_is_trial(const plait_contest_t *contest)
{
    return contest->turns >= contest->period;
}

/* The way that this turn goes. */
static inline unsigned plait_contest_way(const plait_contest_t *contest, unsigned ways)
{
    return contest->turns > contest->period ? (contest->leader + 1U + contest->beaten) % ways
                                            : contest->leader;
}

/* Ends a turn, whose cost counts only in a trial. Trials grow rare while they agree. */
static inline void plait_contest_score(plait_contest_t *contest, unsigned ways, uint64_t cost)
{
    unsigned way = plait_contest_way(contest, ways);

    if (way == contest->leader) {
        contest->leader_cost = cost;
        contest->turns++;
        return;
    }
    bool lost = cost < contest->leader_cost;

    contest->turns = 0;
    if (lost) {
        contest->period = contest->period > 0 ? PLAIT_CONTEST_LEAST_PERIOD : 0;
        contest->leader = contest->sure ? contest->leader : (uint8_t)way;
        contest->beaten = contest->sure ? contest->beaten : 0;
    } else if (++contest->beaten == ways - 1) {
        contest->beaten = 0;
        if (contest->period < PLAIT_CONTEST_MOST_PERIOD) {
            contest->period =
                contest->period > 0 ? 4 * contest->period : PLAIT_CONTEST_LEAST_PERIOD;
        }
    }
    contest->sure = !lost;
}

#endif
