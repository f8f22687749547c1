/* The choice among ways by trying them. */
#include <gtest/gtest.h>

#include <vector>

#include "base/contest.h"

namespace
{

using Costs = std::vector<uint64_t>;

/* How many of these turns went each way. */
std::vector<unsigned> play(plait_contest_t &contest, unsigned turns, const Costs &costs)
{
    const auto ways = static_cast<unsigned>(costs.size());
    std::vector<unsigned> taken(ways);

    for (unsigned turn = 0; turn < turns; turn++) {
        const unsigned way = plait_contest_way(&contest, ways);

        taken.at(way)++;
        plait_contest_score(&contest, ways, costs[way]);
    }
    return taken;
}

unsigned turns_of(unsigned way, const Costs &costs)
{
    plait_contest_t contest{};

    return play(contest, 2000, costs)[way];
}

constexpr unsigned longest_round = PLAIT_CONTEST_MOST_PERIOD + 2;

} // namespace

TEST(contest, the_dearer_ways_get_under_one_turn_in_a_hundred)
{
    EXPECT_GT(turns_of(0, {10, 11}), 1980U);
    EXPECT_GT(turns_of(1, {11, 10}), 1980U);
    EXPECT_GT(turns_of(0, {10, 10}), 1980U);
    EXPECT_GT(turns_of(0, {10, 11, 12}), 1980U);
    EXPECT_GT(turns_of(1, {12, 10, 11}), 1980U);
    EXPECT_GT(turns_of(2, {11, 12, 10}), 1980U);
    EXPECT_GT(turns_of(2, {12, 11, 10}), 1980U);
}

TEST(contest, one_disturbed_trial_changes_nothing_and_a_second_changes_the_lead)
{
    for (const unsigned leader : {0U, 1U}) {
        const Costs before = {10, leader == 1 ? 5U : 20U}, after = {10, leader == 1 ? 20U : 5U};
        plait_contest_t contest{};

        play(contest, 10 * longest_round, before);
        while (contest.turns != contest.period) {
            play(contest, 1, before);
        }
        play(contest, 2, after);
        EXPECT_EQ(leader, contest.leader);
        play(contest, PLAIT_CONTEST_LEAST_PERIOD + 2, after);
        EXPECT_NE(leader, contest.leader);
    }
}

TEST(contest, any_way_that_becomes_the_cheapest_takes_the_lead)
{
    plait_contest_t contest{};

    for (const unsigned cheapest : {0U, 1U, 2U, 0U, 2U, 1U, 0U}) {
        Costs costs(3, 10);

        costs[cheapest] = 5;
        play(contest, 3 * longest_round, costs);
        EXPECT_EQ(cheapest, contest.leader);
    }
}
