/* The choice between two ways by trying both. */
#include <gtest/gtest.h>

#include "base/contest.h"

namespace
{

/* How many of these turns went the other way. */
unsigned play(plait_contest_t &contest, unsigned turns, uint64_t plain_cost, uint64_t other_cost)
{
    unsigned others = 0;

    for (unsigned turn = 0; turn < turns; turn++) {
        const bool other = plait_contest_says_other(&contest);

        others += other ? 1 : 0;
        plait_contest_score(&contest, other ? other_cost : plain_cost);
    }
    return others;
}

constexpr unsigned longest_round = PLAIT_CONTEST_MOST_PERIOD + 2;

} // namespace

TEST(contest, the_dearer_way_gets_under_one_turn_in_a_hundred)
{
    plait_contest_t plain_wins{}, other_wins{}, tie{};

    EXPECT_LT(play(plain_wins, 2000, 10, 11), 20U);
    EXPECT_GT(play(other_wins, 2000, 11, 10), 1980U);
    EXPECT_LT(play(tie, 2000, 10, 10), 20U);
}

TEST(contest, one_disturbed_trial_changes_nothing_and_a_second_changes_the_lead)
{
    for (const bool other_led : {false, true}) {
        const uint64_t before = other_led ? 5 : 20, after = other_led ? 20 : 5;
        plait_contest_t contest{};

        play(contest, 10 * longest_round, 10, before);
        while (!plait_contest_is_trial(&contest) || contest.turns != contest.period) {
            play(contest, 1, 10, before);
        }
        play(contest, 2, 10, after);
        EXPECT_EQ(other_led, plait_contest_other_leads(&contest));
        play(contest, PLAIT_CONTEST_LEAST_PERIOD + 2, 10, after);
        EXPECT_NE(other_led, plait_contest_other_leads(&contest));
    }
}
