/* Arithmetic on sizes and times, which are all unsigned and 64 bits wide. */
#ifndef PLAIT_BASE_MINMAX_H
#define PLAIT_BASE_MINMAX_H

#include <stdint.h>

_Static_assert(SIZE_MAX == UINT64_MAX, "Plait needs a 64-bit machine");

static inline uint64_t plait_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t plait_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* By how much `a` exceeds `b`, or zero. */
static inline uint64_t plait_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* The sum, or the largest value if that overflows. */
static inline uint64_t plait_sum(uint64_t a, uint64_t b)
{
    return a + plait_min(b, UINT64_MAX - a);
}

#endif
