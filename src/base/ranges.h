/* A set of byte offsets, kept as sorted ranges. A single range needs no allocation. */
#ifndef PLAIT_BASE_RANGES_H
#define PLAIT_BASE_RANGES_H

#include <stdbool.h>
#include <stdint.h>

#define PLAIT_MAX_RANGES (1U << 16)

typedef struct plait_range {
    uint64_t start;
    uint64_t end;
} plait_range_t;

/* Must not be moved once initialised. */
typedef struct plait_ranges {
    plait_range_t *items;
    uint32_t count;
    uint32_t capacity;
    plait_range_t first;
} plait_ranges_t;

void plait_ranges_init(plait_ranges_t *ranges);

/* Empties the set and frees its memory. */
void plait_ranges_clear(plait_ranges_t *ranges);

/* Adds a range above all others. This and the next fail without memory or past the limit. */
bool plait_ranges_append(plait_ranges_t *ranges, uint64_t start, uint64_t end);

/* Removes a range that lies within one of the set's. */
bool plait_ranges_remove(plait_ranges_t *ranges, uint64_t start, uint64_t end);

/* Whether `offset` is in the set. Lowers `*length` to where the answer changes. */
bool plait_ranges_has(const plait_ranges_t *ranges, uint64_t offset, uint64_t *length);

#endif
