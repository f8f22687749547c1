/* Shares a worker's budget of memory among the data areas and the rings of its lanes.
 *
 * An area starts narrow, which is enough for any frame but the long ones that a wide area asks for.
 * So no lane depends on the budget to get on, and only a replay of those can overdraw it.
 * It doubles when it is in the way, and gives its pages back when it is idle and another needs
 * them. Only the writer knows its width: each header says where its frame lies.
 *
 * The rings of a worker with few lanes can have more cells too. They keep those until they close,
 * since the reader may be looking at any of them. */
#include "shm.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define RECLAIM_INTERVAL (10 * SHM_MILLISECOND)
#define FEW_LANES 8
#define ADDED_CELLS ((int64_t)((SHM_MOST_CELLS - SHM_CELLS) * sizeof(shm_cell_t))) /* in bytes */
#define LONG_FROM (3 * PLAIT_UCT_LONG_FRAME) /* the width at which long frames pay */

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)getpagesize();

    return (size + page - 1) / page * page;
}

/* A shortage then shows here and not as SIGBUS. Kernels before 5.14 do not know the advice. */
static bool take_pages(uint8_t *start, size_t length)
{
    return madvise(start, length, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
}

static int64_t added_cells(const shm_lane_t *lane)
{
    return lane->writer.mask >= SHM_CELLS ? ADDED_CELLS : 0;
}

static void narrow(shm_lane_t *lane)
{
    lane->iface->budget += lane->writer.capacity - SHM_NARROW;
    lane->writer.capacity = SHM_NARROW;
    lane->writer.stop = 0;
    lane->base.wants_long = false;
}

void shm_return_budget(shm_lane_t *lane)
{
    narrow(lane);
    lane->iface->budget += added_cells(lane);
}

bool shm_add_cells(shm_lane_t *lane)
{
    shm_iface_t *iface = lane->iface;

    if (iface->count > FEW_LANES || iface->budget < 2 * ADDED_CELLS ||
        !take_pages((uint8_t *)lane->writer.cells, SHM_MOST_CELLS * sizeof(shm_cell_t))) {
        return false;
    }
    iface->budget -= ADDED_CELLS;
    return true;
}

/* An area in use since the last look is kept. */
static void narrow_if_idle(shm_lane_t *lane)
{
    shm_writer_t *writer = &lane->writer;
    bool used = writer->used;
    size_t kept = whole_pages(SHM_NARROW);

    writer->used = false;
    if (used || lane->blocked || !shm_ring_refresh(lane) || writer->first != writer->last) {
        return;
    }

    madvise(writer->data + kept, SHM_WIDE - kept, MADV_REMOVE);
    narrow(lane);
}

static void reclaim(const shm_lane_t *needy)
{
    shm_iface_t *iface = needy->iface;
    uint64_t now = iface->base.host->now(iface->base.host);

    if (now < iface->reclaim_at) {
        return;
    }

    iface->reclaim_at = now + RECLAIM_INTERVAL;
    for (unsigned i = 0; i < iface->count; i++) {
        shm_lane_t *lane = iface->lanes[i];

        if (lane != needy && lane->writer.capacity > SHM_NARROW) {
            narrow_if_idle(lane);
        }
    }
}

/* A lane leaves at least half as much as its area holds, so stopped peers cannot take everything.
 * One of many leaves as much. Added cells do not keep an area from its last step. */
static bool can_double(const shm_lane_t *lane)
{
    int64_t needed = (lane->iface->count > FEW_LANES ? 3 : 2) * (int64_t)lane->writer.capacity;

    return lane->iface->budget >=
           needed - (lane->writer.capacity >= SHM_WIDE / 2 ? added_cells(lane) : 0);
}

bool shm_widen(shm_lane_t *lane, size_t least)
{
    shm_writer_t *writer = &lane->writer;

    if (writer->capacity == SHM_WIDE) {
        return false;
    }

    if (least <= writer->capacity && !can_double(lane)) {
        reclaim(lane);
        if (!can_double(lane)) {
            return false;
        }
    }

    if (!take_pages(writer->data, 2 * (size_t)writer->capacity)) {
        return false;
    }

    lane->iface->budget -= writer->capacity;
    writer->capacity *= 2;
    lane->base.wants_long = writer->capacity >= LONG_FROM;
    return true;
}
