/* Delivering the frames that the peer has written to a lane's segment. */
#include "ring.h"

enum {
    FETCH_ALONE = PLAIT_UCT_MIN_FRAME, /* bytes */
    FETCH_IN_BATCH = 1024,
    BATCH = 32,              /* frames in one round: more would outrun posted receives */
    RETURN_AFTER = 32 << 10, /* bytes in one round, or more in a wide area */
    BACKLOG = 256,           /* frames since the ring was last empty */
    SINGLES = 32,            /* answers between two looks behind one */
    LAG_AFTER = 8,           /* frames with no pause among them, which make a stream */
    LAG_NS = 2000            /* the writer's head start */
};

_Static_assert(SHM_CELLS % BATCH == 0, "a batch lies in adjacent cells, whatever the mask");

/* A reader at the heels of a stream of short frames takes each cell from under the writer, which
 * slows both to the pace of a round trip. So it gives the writer a head start. */
static inline void catch_up(shm_reader_t *reader, uint32_t number)
{
    if (shm_unlikely(number - reader->caught_up >= LAG_AFTER) && !reader->last_was_long) {
        reader->lag_until = shm_clock() + LAG_NS;
    }
    reader->caught_up = number;
}

/* The length of a frame in its cell, and more than a cell holds for any other. */
static inline size_t length_in_cell(uint64_t header)
{
    return (header ^ shm_header(0, SHM_IN_CELL, 0)) >> 32;
}

/* Bytes of a frame, from where the processor follows on. In a batch they would be in the way of
 * earlier frames, and a string copy does better without. */
static inline size_t worth_fetching(size_t length, bool alone)
{
    if (alone) {
        return FETCH_ALONE;
    }
    return plait_copy_fetches_nothing(length) ? SHM_LINE : FETCH_IN_BATCH;
}

/* Starts to fetch a frame of more than one line. It has no data if it is outside the ring. */
static inline plait_uct_frame_t fetch(shm_reader_t *reader, const shm_cell_t *cell, uint64_t header,
                                      bool alone)
{
    plait_uct_frame_t frame;

    frame.data = shm_find_frame(cell, reader->data, header, &frame.length);
    reader->last_was_long = frame.length >= PLAIT_UCT_LEAST_FILL;
    if (frame.data == cell->frame) {
        plait_prefetch(cell->frame + SHM_ONE_LINE);
    } else if (frame.data != NULL) {
        plait_prefetch_run(frame.data, frame.length, worth_fetching(frame.length, alone));
    }
    return frame;
}

/* Moves past frames that were delivered, and returns their space. The writer may have changed its
 * mask just before them. */
static inline unsigned pass(shm_lane_t *lane, unsigned count)
{
    shm_reader_t *reader = &lane->reader;
    uint32_t mask = __atomic_load_n(&lane->theirs->mask, __ATOMIC_RELAXED) % SHM_MOST_CELLS;
    uint32_t next = reader->next + count;

    reader->next = next;
    reader->cell = &reader->cells[next & mask];
    __atomic_store_n(&lane->ours->consumed, next, __ATOMIC_RELEASE);
    shm_notify(lane, SHM_WISH_ROOM);
    return count;
}

static __attribute__((noinline)) unsigned stop_after(shm_lane_t *lane, unsigned count)
{
    pass(lane, count);
    shm_ring_stop_reading(lane);
    return 1;
}

static __attribute__((noinline)) unsigned refuse(shm_lane_t *lane)
{
    shm_fail(lane, PLAIT_ERR_PROTOCOL, "the peer wrote a frame outside its ring");
    return 1;
}

static inline unsigned deliver_one(shm_lane_t *lane)
{
    shm_reader_t *reader = &lane->reader;
    uint64_t header = __atomic_load_n(&reader->cell->header, __ATOMIC_RELAXED);
    plait_uct_frame_t frame = {reader->cell->frame, length_in_cell(header)};

    if (shm_unlikely(frame.length > SHM_ONE_LINE) &&
        (frame = fetch(reader, reader->cell, header, true)).data == NULL) {
        return refuse(lane);
    }
    return reader->host->deliver(&lane->base, frame.data, frame.length) ? pass(lane, 1)
                                                                        : stop_after(lane, 0);
}

/* The writer must not run out of room meanwhile. How wide its area is shows in where frames lie. */
static inline bool is_enough(size_t bytes, uint64_t header)
{
    return bytes >= RETURN_AFTER && bytes >= shm_header_line(header) * SHM_LINE / 4;
}

/* Finds the frames that have come, as far as the end of a batch, and returns how many. Their lines
 * are then all on the way together. The last may have no data. */
static inline unsigned gather(shm_reader_t *reader, plait_uct_frame_t frames[BATCH])
{
    const shm_cell_t *cell = reader->cell;
    const uint32_t first = reader->next;
    uint64_t header = __atomic_load_n(&cell->header, __ATOMIC_RELAXED);
    size_t bytes = 0;

    reader->last_was_long = false;
    for (uint32_t number = first;; frames++) {
        *frames = (plait_uct_frame_t){cell->frame, length_in_cell(header)};
        if (shm_unlikely(frames->length > SHM_ONE_LINE)) {
            *frames = fetch(reader, cell, header, false);
            bytes += frames->length;
            if (frames->data == NULL || is_enough(bytes, header)) {
                return number - first + 1;
            }
        }
        if (++number % BATCH == 0) {
            return number - first;
        }
        header = __atomic_load_n(&(++cell)->header, __ATOMIC_ACQUIRE);
        if (!shm_header_is_for(header, number)) {
            catch_up(reader, number);
            return number - first;
        }
    }
}

/* The next batch of a backlog can come while the application deals with the last. */
static inline void fetch_batch(const shm_cell_t *cells)
{
#pragma GCC unroll 32
    for (unsigned i = 0; i < BATCH; i++) {
        plait_prefetch(&cells[i]);
    }
}

/* Space goes back only after the batch: a writer that waits for room keeps taking that line. */
static __attribute__((noinline)) unsigned deliver_batch(shm_lane_t *lane)
{
    plait_uct_frame_t frames[BATCH];
    unsigned count = gather(&lane->reader, frames);
    unsigned sound = count - (frames[count - 1].data == NULL);
    unsigned taken = lane->reader.host->deliver_frames(&lane->base, frames, sound);

    if (shm_unlikely(taken < sound)) {
        return stop_after(lane, taken);
    }
    pass(lane, sound);
    if (shm_unlikely(sound < count)) {
        return refuse(lane);
    }
    if (count == BATCH && lane->reader.next - lane->reader.caught_up > BACKLOG) {
        fetch_batch(lane->reader.cell);
    }
    return count;
}

/* Whether the next frame has none behind it, nor ends a batch. */
static inline bool has_come_alone(shm_reader_t *reader)
{
    uint32_t behind = reader->next + 1;

    if (behind % BATCH == 0 ||
        shm_header_is_for(__atomic_load_n(&reader->cell[1].header, __ATOMIC_RELAXED), behind)) {
        return false;
    }
    catch_up(reader, behind);
    return true;
}

/* Delivers the frame that has come, and perhaps some behind it. */
unsigned shm_ring_receive(shm_lane_t *lane)
{
    shm_reader_t *reader = &lane->reader;
    bool awaited = reader->waiting;

    if (shm_unlikely(__atomic_load_n(&lane->theirs->aborted, __ATOMIC_RELAXED))) {
        shm_fail(lane, PLAIT_ERR_RESET, "the peer closed the lane");
        return 1;
    }
    reader->waiting = false;
    if (lane->writer.next == lane->writer.burst_from) {
        return has_come_alone(reader) ? deliver_one(lane) : deliver_batch(lane);
    }

    /* In an exchange an answer follows, and its line can be on the way while it is worked out. */
    shm_claim_cell(&lane->writer, lane->writer.next);
    lane->writer.burst_from = lane->writer.next;

    /* The peer does the same with the cell behind this frame, and a look would take that back. The
     * frame is likely to be alone if it was waited for, or if the last look found one alone. */
    if (awaited || reader->singles > 0) {
        reader->singles -= !awaited;
        reader->caught_up = reader->next + 1;
    } else if (has_come_alone(reader)) {
        reader->singles = SINGLES;
    } else {
        return deliver_batch(lane);
    }
    return deliver_one(lane);
}

/* Delivers all that the ring can hold. */
void shm_ring_drain(shm_lane_t *lane)
{
    for (unsigned count = 0; count < SHM_MOST_CELLS && shm_has_frame(lane);) {
        count += shm_ring_receive(lane);
    }
}
