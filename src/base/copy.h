/* Copying payloads, most of which come from another core's cache or go to it. */
#ifndef PLAIT_BASE_COPY_H
#define PLAIT_BASE_COPY_H

#include "base/compiler.h"
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    PLAIT_COPY_AHEAD = 1024,
    PLAIT_COPY_NEXT = 4096, /* bytes of the next piece to fetch; the processor follows on */
    PLAIT_COPY_LONG = 1024,
    PLAIT_COPY_STRING = 2112,    /* from where glibc uses a string instruction */
    PLAIT_COPY_FRAME = 64 << 10, /* more than a frame holds */
    PLAIT_COPY_LINE = 64
};

#ifdef __x86_64__
typedef uint8_t plait_vector_t __attribute__((vector_size(32), aligned(1), may_alias));

static inline __attribute__((target("avx2"))) void plait_copy_line(uint8_t *to, const uint8_t *from)
{
    plait_vector_t low = ((const plait_vector_t *)from)[0];
    plait_vector_t high = ((const plait_vector_t *)from)[1];

    ((plait_vector_t *)to)[0] = low;
    ((plait_vector_t *)to)[1] = high;
}

/* Front to back, which the prefetcher follows, and whole lines of the destination. */
static __attribute__((target("avx2"), unused)) void
plait_copy_lines(uint8_t *to, const uint8_t *from, size_t length)
{
    size_t last = length - PLAIT_COPY_LINE;
    size_t at = PLAIT_COPY_LINE - (uintptr_t)to % PLAIT_COPY_LINE;
    plait_copy_line(to, from);
    for (; at + PLAIT_COPY_AHEAD < last; at += PLAIT_COPY_LINE) {
        plait_prefetch(from + at + PLAIT_COPY_AHEAD);
        plait_copy_line(to + at, from + at);
    }
    for (; at < last; at += PLAIT_COPY_LINE) {
        plait_copy_line(to + at, from + at);
    }
    plait_copy_line(to + last, from + last);
}
#endif

/* Writes a whole line past the cache, where the processor can. */
static inline void plait_stream_line(uint8_t *to, const uint8_t *from)
{
#ifdef __SSE2__
#pragma GCC unroll 4
    for (size_t at = 0; at < PLAIT_COPY_LINE; at += sizeof(__m128i)) {
        _mm_stream_si128((__m128i *)(void *)(to + at),
                         _mm_loadu_si128((const __m128i_u *)(from + at)));
    }
#else
    memcpy(to, from, PLAIT_COPY_LINE);
#endif
}

/* Nothing else orders such lines before later stores. */
static inline void plait_copy_fence(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

/* glibc copies long runs with a string instruction. Up to Zen 4, AMD's takes a frame from another
 * core at half the speed of a loop. */
static inline bool plait_copy_needs_loop(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
}

/* From Zen 5 on it is the faster, and overwrites whole lines without fetching them. */
static inline bool plait_copy_fetches_nothing(size_t length)
{
#ifdef __x86_64__
    return length >= PLAIT_COPY_STRING && __builtin_cpu_is("amd") && !plait_copy_needs_loop();
#else
    (void)length;
    return false;
#endif
}

static PLAIT_APART __attribute__((unused)) void plait_copy_long(uint8_t *to, const uint8_t *from,
                                                                size_t length)
{
#ifdef __x86_64__
    if (length <= PLAIT_COPY_FRAME && plait_copy_needs_loop() && __builtin_cpu_supports("avx2")) {
        plait_copy_lines(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}

/* Copies from `part` to twice `part` bytes, as two pieces that may overlap. */
static inline void plait_copy_ends(uint8_t *to, const uint8_t *from, size_t length, size_t part)
{
    memcpy(to, from, part);
    memcpy(to + length - part, from + length - part, part);
}

/* Under 8 bytes. memcpy() would store some of them twice. */
static PLAIT_APART __attribute__((unused)) void plait_copy_short(uint8_t *to, const uint8_t *from,
                                                                 size_t length)
{
    if ((length & 4) != 0) {
        memcpy(to, from, 4);
    }
    if ((length & 2) != 0) {
        memcpy(to + (length & 4), from + (length & 4), 2);
    }
    if ((length & 1) != 0) {
        to[length - 1] = from[length - 1];
    }
}

/* memcpy, without the call from one word to one line, and safe for NULL with zero. Up to a word is
 * stored only once: a second store could undo the work of a thread that has seen a flag and cleared
 * it. */
static inline void plait_copy(uint8_t *to, const uint8_t *from, size_t length)
{
    if (plait_likely(length == 8)) {
        memcpy(to, from, 8);
    } else if (length - 8 <= 8) {
        plait_copy_ends(to, from, length, 8);
    } else if (length - 16 <= 16) {
        plait_copy_ends(to, from, length, 16);
    } else if (length - 32 <= 32) {
        plait_copy_ends(to, from, length, 32);
    } else if (length >= PLAIT_COPY_LONG) {
        plait_copy_long(to, from, length);
    } else if (length > 8) {
        /* Knowing a bound, GCC would use a string instruction, at a fraction of the speed. */
        __asm__("" : "+r"(length));
        memcpy(to, from, length);
    } else if (length > 0) {
        plait_copy_short(to, from, length);
    }
}

/* Has the lines of a run's first `most` bytes come together, and not one after another. */
static inline void plait_prefetch_run(const uint8_t *run, size_t length, size_t most)
{
    for (size_t at = 0; at < length && at < most; at += PLAIT_COPY_LINE) {
        plait_prefetch(run + at);
    }
}

/* Copies whole lines, and with each of the last asks for a line of the next piece. */
static inline void plait_copy_woven(uint8_t *to, const uint8_t *from, size_t length,
                                    struct iovec next, bool streams)
{
    size_t woven = next.iov_len < PLAIT_COPY_NEXT ? next.iov_len : (size_t)PLAIT_COPY_NEXT;
    size_t start = length > woven ? length - woven : 0;

    for (size_t at = 0; at < length; at += PLAIT_COPY_LINE) {
        if (at >= start) {
            plait_prefetch((const uint8_t *)next.iov_base + (at - start));
        }
        if (streams) {
            plait_stream_line(to + at, from + at);
        } else {
            memcpy(to + at, from + at, PLAIT_COPY_LINE);
        }
    }
}

/* For a destination that is in no cache, and will not be wanted there. plait_copy_fence() must
 * follow. */
static inline void plait_copy_past_cache(uint8_t *to, const uint8_t *from, size_t length,
                                         struct iovec next)
{
    size_t head = length < PLAIT_COPY_LONG ? length : -(uintptr_t)to % PLAIT_COPY_LINE;
    size_t lines = (length - head) / PLAIT_COPY_LINE * PLAIT_COPY_LINE;

    plait_copy(to, from, head);
    plait_copy_woven(to + head, from + head, lines, next, true);
    plait_copy(to + head + lines, from + head + lines, length - head - lines);
}

/* The first of the fewest pieces of about one size, none over `most`, which is whole lines. A short
 * last piece would cost as much as the others, and its copy would overlap with less. */
static inline size_t plait_even_share(size_t length, size_t most)
{
    if (length <= most) {
        return length;
    }
    size_t pieces = (length - 1) / most + 1;

    return ((length - 1) / pieces / PLAIT_COPY_LINE + 1) * PLAIT_COPY_LINE;
}

#endif
