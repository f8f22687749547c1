/* What two processes see of each other: a lane's segment, and the message that hands it over.
 *
 * Each direction has one writer, a ring of cells and a data area. A frame takes one cell, and lies
 * in it if it fits. A longer one lies wherever in the data area the writer chose. So the first word
 * of a cell is never anything but a header, and old payload cannot pass for one. */
#ifndef PLAIT_SHM_LAYOUT_H
#define PLAIT_SHM_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

/* "plshm" and the version of this file. It is the whole hello, sent along with the segment. */
#define SHM_HELLO UINT64_C(0x706c73686d000005)

enum {
    SHM_LINE = 64,
    SHM_APART = 128,      /* processors fetch lines in pairs */
    SHM_CELLS = 128,      /* that every ring has */
    SHM_MOST_CELLS = 512, /* of one that its writer has lengthened */
    SHM_INLINE = 120,
    SHM_IN_CELL = 0xffff, /* as a header's line */
    SHM_MAX_FRAME = 0x10000 - SHM_LINE,
    SHM_NARROW = 16 << 10, /* the part of a data area that every lane may use */
    SHM_WIDE = 1 << 20,    /* all of it; the rest has pages only while the budget allows */
    SHM_LARGEST_PAGE = 64 << 10
};

/* What a side asks of its peer. The peer clears a bell's bit when it rings. */
enum {
    SHM_WISH_FENCE = 1 << 0,  /* order each publication before the look at this word */
    SHM_WISH_FRAMES = 1 << 1, /* ring after publishing a frame */
    SHM_WISH_ROOM = 1 << 2    /* ring after returning space */
};

typedef struct shm_cell {
    uint64_t header; /* written last */
    uint8_t frame[SHM_INLINE];
} shm_cell_t;

/* One side's words. The peer reads `wish` at each frame, so `consumed` keeps away from it. */
typedef struct shm_side {
    uint32_t wish __attribute__((aligned(SHM_APART)));
    uint32_t aborted; /* it has closed the lane, and its frames are void */
    uint32_t closed;  /* the core is done with the lane */
    uint32_t mask;    /* gives the cell of each frame that it writes; see lengthen_ring() */
    uint32_t consumed __attribute__((aligned(SHM_APART))); /* of the peer's frames */
} shm_side_t;

/* Index 0 belongs to the side that dialled. */
typedef struct shm_segment {
    shm_side_t sides[2];
    /* Padding, not alignment: mmap promises only this system's page size. */
    uint8_t gap[SHM_LARGEST_PAGE - 2 * sizeof(shm_side_t)];
    shm_cell_t cells[2][SHM_MOST_CELLS];
    uint8_t data[2][SHM_WIDE];
} shm_segment_t;

/* Frames are numbered from zero, and stamped from one so that a fresh ring is empty. */
static inline uint64_t shm_header(uint32_t number, uint32_t line, size_t length)
{
    return (uint32_t)(number + 1) | (uint64_t)length << 32 | (uint64_t)line << 48;
}

static inline size_t shm_header_line(uint64_t header)
{
    return header >> 48;
}

static inline size_t shm_header_length(uint64_t header)
{
    return (uint16_t)(header >> 32);
}

static inline int shm_header_is_for(uint64_t header, uint32_t number)
{
    return (uint32_t)header == number + 1;
}

#endif
