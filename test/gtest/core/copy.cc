/* The copy of payloads, which changes its method with the length. */
#include "common/bytes.h"

#include <gtest/gtest.h>

#include "base/copy.h"

TEST(copy, moves_exactly_its_bytes_at_every_alignment)
{
    constexpr size_t line = PLAIT_COPY_LINE;
    const Bytes source = pattern(PLAIT_COPY_FRAME + 3 * line);
    Random random(1);

    for (const size_t edge :
         {line, size_t{PLAIT_COPY_LONG}, PLAIT_COPY_AHEAD + 3 * line, size_t{PLAIT_COPY_FRAME}}) {
        for (size_t length = edge - line; length <= edge + line; length++) {
            const size_t step = edge == PLAIT_COPY_FRAME ? 21 : 1;

            for (size_t offset = 0; offset < line; offset += step) {
                const uint8_t *from = source.data() + random.below(line);
                Bytes got(length + 2 * line, 0xee), expected = got;

                memcpy(expected.data() + offset, from, length);
                plait_copy(got.data() + offset, from, length);
                ASSERT_TRUE(expected == got) << length << " bytes at " << offset;
            }
        }
    }
}
