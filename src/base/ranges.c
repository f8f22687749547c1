/* A set of byte offsets, kept as sorted ranges. */
#include "base/ranges.h"
#include "base/minmax.h"
#include <stdlib.h>
#include <string.h>

void plait_ranges_init(plait_ranges_t *ranges)
{
    ranges->items = &ranges->first;
    ranges->count = 0;
    ranges->capacity = 1;
}

void plait_ranges_clear(plait_ranges_t *ranges)
{
    if (ranges->items != &ranges->first) {
        free(ranges->items);
    }
    plait_ranges_init(ranges);
}

static bool insert(plait_ranges_t *ranges, uint32_t index, plait_range_t range)
{
    uint32_t count = ranges->count;

    if (count == ranges->capacity) {
        plait_range_t *items = count < PLAIT_MAX_RANGES ? malloc(sizeof *items * 4 * count) : NULL;

        if (items == NULL) {
            return false;
        }
        memcpy(items, ranges->items, count * sizeof *items);
        plait_ranges_clear(ranges);
        ranges->items = items;
        ranges->capacity = 4 * count;
    }
    memmove(&ranges->items[index + 1], &ranges->items[index], (count - index) * sizeof range);
    ranges->items[index] = range;
    ranges->count = count + 1;
    return true;
}

/* The first range that ends above `offset`, or the count. */
static uint32_t index_of(const plait_ranges_t *ranges, uint64_t offset)
{
    uint32_t index = 0;

    while (index < ranges->count && ranges->items[index].end <= offset) {
        index++;
    }
    return index;
}

bool plait_ranges_append(plait_ranges_t *ranges, uint64_t start, uint64_t end)
{
    if (ranges->count > 0 && ranges->items[ranges->count - 1].end == start) {
        ranges->items[ranges->count - 1].end = end;
        return true;
    }
    return start == end || insert(ranges, ranges->count, (plait_range_t){start, end});
}

bool plait_ranges_remove(plait_ranges_t *ranges, uint64_t start, uint64_t end)
{
    uint32_t index = index_of(ranges, start);
    plait_range_t *range = &ranges->items[index];

    if (start > range->start && end < range->end) {
        if (!insert(ranges, index + 1, (plait_range_t){end, range->end})) {
            return false;
        }
        ranges->items[index].end = start;
    } else if (start > range->start) {
        range->end = start;
    } else if (end < range->end) {
        range->start = end;
    } else {
        memmove(range, range + 1, (--ranges->count - index) * sizeof *range);
    }
    return true;
}

bool plait_ranges_has(const plait_ranges_t *ranges, uint64_t offset, uint64_t *length)
{
    uint32_t index = index_of(ranges, offset);

    if (index == ranges->count) {
        return false;
    }
    plait_range_t range = ranges->items[index];
    bool inside = range.start <= offset;

    *length = plait_min(*length, (inside ? range.end : range.start) - offset);
    return inside;
}
