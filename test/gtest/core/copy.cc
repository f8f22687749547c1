/* The copy of payloads, which changes its method with the length. */
#include "common/bytes.h"

#include <gtest/gtest.h>

#include "base/copy.h"

static void check_copies(void (*copy)(uint8_t *, const uint8_t *, size_t), size_t least)
{
    constexpr size_t line = PLAIT_COPY_LINE;
    const Bytes source = pattern(PLAIT_COPY_FRAME + 3 * line);
    Random random(1);

    for (const size_t edge :
         {line, size_t{PLAIT_COPY_LONG}, PLAIT_COPY_AHEAD + 3 * line, size_t{PLAIT_COPY_FRAME}}) {
        for (size_t length = std::max(edge - line, least); length <= edge + line; length++) {
            const size_t step = edge == PLAIT_COPY_FRAME ? 21 : 1;

            for (size_t offset = 0; offset < line; offset += step) {
                const uint8_t *from = source.data() + random.below(line);
                Bytes got(length + 2 * line, 0xee), expected = got;

                memcpy(expected.data() + offset, from, length);
                copy(got.data() + offset, from, length);
                ASSERT_TRUE(expected == got) << length << " bytes at " << offset;
            }
        }
    }
}

TEST(copy, moves_exactly_its_bytes_at_every_alignment)
{
    check_copies(plait_copy, 0);
}

TEST(copy, so_does_the_one_past_the_cache)
{
    check_copies(
        [](uint8_t *to, const uint8_t *from, size_t length) {
            plait_copy_past_cache(to, from, length, {to, length / 2});
            plait_copy_fence();
        },
        0);
}

#ifdef __x86_64__
TEST(copy, so_does_the_loop_that_only_some_processors_use)
{
    if (!__builtin_cpu_supports("avx2")) {
        GTEST_SKIP() << "this processor has no AVX2";
    }
    check_copies(plait_copy_lines, PLAIT_COPY_LONG);
}
#endif

TEST(copy, even_shares_are_the_fewest_and_of_about_one_size)
{
    constexpr size_t most = 32 << 10;

    for (size_t length = 1; length < 40 * most; length += 1 + length / 50) {
        const size_t first = plait_even_share(length, most);
        size_t pieces = 0;

        for (size_t left = length, piece; left > 0; left -= piece, pieces++) {
            piece = plait_even_share(left, most);
            ASSERT_TRUE(piece > 0 && piece <= std::min(left, most)) << length;
            ASSERT_LE(first, piece + 2 * size_t{PLAIT_COPY_LINE}) << length;
        }
        ASSERT_EQ((length + most - 1) / most, pieces);
    }
}
