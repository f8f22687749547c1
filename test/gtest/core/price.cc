/* The price of a wrong guess about a lane, also where its count wraps. */
#include <gtest/gtest.h>

extern "C" {
#define _Static_assert static_assert /* NOLINT(bugprone-reserved-identifier): the header is C */
#include "core/connect/price.h"
#undef _Static_assert
}

namespace
{

constexpr uint64_t price_wrap = PLAIT_PRICE_UNIT << 32;

TEST(price, is_paid_by_256_times_the_repeated_bytes_wherever_the_count_stands)
{
    const uint64_t repeated = 4096;
    const uint64_t due = PLAIT_PRICE * repeated;

    for (uint64_t moved = price_wrap - 2 * due; moved < price_wrap + due;
         moved += PLAIT_PRICE_UNIT) {
        plait_price_t price{};

        EXPECT_EQ(0U, plait_price_owed(price, moved));
        plait_price_charge(&price, moved, repeated);
        plait_price_review(&price, moved + due);
        EXPECT_NE(0U, plait_price_owed(price, moved + due)) << moved;
        EXPECT_EQ(0U, plait_price_owed(price, moved + due + 2 * PLAIT_PRICE_UNIT)) << moved;
    }
}

TEST(price, once_paid_does_not_come_round_again)
{
    plait_price_t price{};

    plait_price_charge(&price, 0, 4096);
    for (uint64_t moved = price_wrap / 8; moved <= 2 * price_wrap; moved += price_wrap / 8) {
        plait_price_review(&price, moved);
        EXPECT_EQ(0U, plait_price_owed(price, moved)) << moved;
    }
}

/* The peer names its own stake. */
TEST(price, adds_up_and_no_stake_wraps_it_to_nothing)
{
    plait_price_t price{};

    plait_price_charge(&price, 0, 4096);
    const uint32_t once = plait_price_owed(price, 0);

    plait_price_charge(&price, 0, 4096);
    EXPECT_EQ(2 * once, plait_price_owed(price, 0));
    for (const uint64_t stake : {price_wrap / PLAIT_PRICE, UINT64_MAX, UINT64_MAX}) {
        plait_price_charge(&price, 0, stake);
        EXPECT_NE(0U, plait_price_owed(price, price_wrap / 4));
    }
}

} // namespace
