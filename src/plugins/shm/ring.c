/* Starting and stopping the two directions of a lane. */
#include "ring.h"

_Static_assert(sizeof(shm_cell_t) == SHM_APART, "no two cells are fetched as a pair");
_Static_assert(SHM_INLINE >= PLAIT_UCT_SHORT_FRAME, "a cell can be the ready room");
_Static_assert(SHM_NARROW >= PLAIT_UCT_MIN_FRAME, "any frame fits without the budget");
_Static_assert(SHM_WIDE / SHM_LINE < SHM_IN_CELL, "a header can name any line");

void shm_ring_start(shm_lane_t *lane, shm_segment_t *segment, unsigned side)
{
    lane->segment = segment;
    lane->ours = &segment->sides[side];
    lane->theirs = &segment->sides[!side];
    lane->base.peer_closed = &lane->theirs->closed;
    lane->reader.cells = segment->cells[!side];
    lane->reader.data = segment->data[!side];
    lane->reader.cell = lane->reader.cells;
    lane->reader.host = lane->iface->base.host;
    lane->writer.cells = segment->cells[side];
    lane->writer.data = segment->data[side];
    lane->writer.mask = SHM_CELLS - 1;
    lane->writer.limit = SHM_CELLS;
    lane->state = SHM_OPEN;
}

/* Points the reader at a cell that stays empty, so that polling needs no test of the state. */
void shm_ring_stop_reading(shm_lane_t *lane)
{
    static const shm_cell_t empty;

    lane->reader.cell = &empty;
    lane->reader.next = 0;
}

/* The next write has to ask for room, by the slow path. */
void shm_ring_stop_writing(shm_lane_t *lane)
{
    lane->writer.limit = lane->writer.next;
    lane->base.ready = NULL;
}

void shm_ring_if_wished(shm_lane_t *lane, uint32_t bell)
{
    uint32_t *wish = &lane->theirs->wish;

    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if ((__atomic_load_n(wish, __ATOMIC_RELAXED) & bell) &&
        (__atomic_fetch_and(wish, ~bell, __ATOMIC_RELAXED) & bell)) {
        shm_ring_bell(lane);
    }
}
