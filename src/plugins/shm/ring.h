/* What the reader and the writer of a ring have in common. */
#ifndef PLAIT_SHM_RING_H
#define PLAIT_SHM_RING_H

#include "shm.h"

#include "base/copy.h"

enum {
    SHM_ONE_LINE = SHM_LINE - offsetof(shm_cell_t, frame) /* bytes of a frame beside its header */
};

void shm_ring_if_wished(shm_lane_t *lane, uint32_t bell) __attribute__((noinline));

static inline shm_cell_t *shm_cell_for(const shm_writer_t *writer, uint32_t number)
{
    return &writer->cells[number & writer->mask];
}

/* Follows each publication. Without a fence the processor may read the wish before the publication
 * is visible; a peer that has just made its wish allows for that, in poll.c. */
static inline void shm_notify(shm_lane_t *lane, uint32_t bell)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (shm_unlikely(__atomic_load_n(&lane->theirs->wish, __ATOMIC_RELAXED) != 0)) {
        shm_ring_if_wished(lane, bell);
    }
}

/* The frame that a header describes, or NULL if it would reach outside its place. */
static inline const uint8_t *shm_find_frame(const shm_cell_t *cell, const uint8_t *data,
                                            uint64_t header, size_t *length)
{
    size_t line = shm_header_line(header);

    *length = shm_header_length(header);
    if (line == SHM_IN_CELL) {
        return *length <= SHM_INLINE ? cell->frame : NULL;
    }

    return line * SHM_LINE + *length <= SHM_WIDE ? data + line * SHM_LINE : NULL;
}

static inline void shm_prefetch_to_write(const uint8_t *line)
{
#ifdef __x86_64__
    /* The builtin gives a read prefetch unless the whole build targets newer processors. */
    __asm__("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
    __asm__ volatile(""); /* as in plait_prefetch() */
#endif
}

/* Starts taking a cell's lines from the reader, as many as the last frame needed. */
static inline void shm_claim_cell(const shm_writer_t *writer, uint32_t number)
{
    const uint8_t *cell = (const uint8_t *)shm_cell_for(writer, number);

    shm_prefetch_to_write(cell);
    if (writer->two_lines) {
        shm_prefetch_to_write(cell + SHM_LINE);
    }
}

#endif
