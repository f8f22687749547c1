/* Finding room for frames in a lane's segment, and publishing them. */
#include "ring.h"

enum {
    PREFETCH_AHEAD = 16, /* cells */
    PREFETCH_AFTER = 4,  /* frames in a row with no answer */
    CLAIM_AHEAD = 2048,  /* bytes of the data area, in a stream of frames too short for a gap */
    WIDEN_AFTER = 32,    /* frames in a row with no answer */
    WIDEN_LAPS = 4,      /* or times round the data area */
    GAP = 1024,          /* bytes between two frames */
    GAP_AFTER = 768,     /* in a stream, only after frames of this length or more */
    NO_ROOM = -1
};

/* Taking cells early speeds up a stream. In an exchange it would cost the reader a miss on each
 * look at an empty cell, which it otherwise still has from the last lap. */
static inline bool is_streaming(const shm_writer_t *writer)
{
    return writer->next - writer->burst_from > PREFETCH_AFTER;
}

/* A stream that fills a short ring leaves both sides waiting in turn. The mask can change only
 * while it gives the same cells for the unread frames, and for the next, after which the reader
 * looks at it. In the last lap before the numbers wrap, a cell of zeros could pass for a frame. */
static void lengthen_ring(shm_lane_t *lane)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t place = writer->next % SHM_MOST_CELLS;

    if (place >= SHM_CELLS || writer->next - writer->oldest > place ||
        writer->next > UINT32_MAX - SHM_MOST_CELLS) {
        return;
    }
    writer->cramped = false;
    if (shm_add_cells(lane)) {
        writer->mask = SHM_MOST_CELLS - 1;
        __atomic_store_n(&lane->ours->mask, writer->mask, __ATOMIC_RELAXED);
    }
}

/* Learns what the peer has consumed. False if it claims the impossible. */
bool shm_ring_refresh(shm_lane_t *lane)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t consumed = __atomic_load_n(&lane->theirs->consumed, __ATOMIC_ACQUIRE);
    uint32_t freed = consumed - writer->oldest;

    if (freed > writer->next - writer->oldest) {
        return false;
    }

    while (writer->first != writer->last &&
           (uint16_t)(writer->extents[writer->first % SHM_MOST_CELLS].number - writer->oldest) <
               freed) {
        writer->first++;
    }

    writer->oldest = consumed;
    if (lane->state == SHM_OPEN) {
        uint32_t unclaimed = writer->limit - writer->next;

        if (shm_unlikely(writer->cramped)) {
            lengthen_ring(lane);
        }
        writer->limit = consumed + writer->mask + 1;
        for (; is_streaming(writer) && unclaimed < PREFETCH_AHEAD &&
               unclaimed < writer->limit - writer->next;
             unclaimed++) {
            shm_claim_cell(writer, writer->next + unclaimed);
        }
    }
    return true;
}

/* Where the oldest extent starts. There is one. */
static size_t oldest_start(const shm_writer_t *writer)
{
    return (size_t)writer->extents[writer->first % SHM_MOST_CELLS].line * SHM_LINE;
}

/* Where the free room ends that follows the newest extent. */
static size_t end_of_room(const shm_writer_t *writer)
{
    return writer->first == writer->last || writer->end > oldest_start(writer)
               ? writer->capacity
               : oldest_start(writer);
}

/* The line at which a frame of this size can go, SHM_IN_CELL, or NO_ROOM. */
static int find_room(const shm_writer_t *writer, size_t size)
{
    if (writer->next == writer->limit) {
        return NO_ROOM;
    }
    if (size <= SHM_INLINE) {
        return SHM_IN_CELL;
    }
    if (writer->end + size <= end_of_room(writer)) {
        return (int)(writer->end / SHM_LINE);
    }
    return writer->first == writer->last ||
                   (writer->end > oldest_start(writer) && size <= oldest_start(writer))
               ? 0
               : NO_ROOM;
}

bool shm_ring_has_room(const shm_lane_t *lane)
{
    return find_room(&lane->writer, lane->writer.refused) != NO_ROOM;
}

/* Half of the area at most, so that the peer can copy one frame out while the next goes in. */
static size_t size_to_give(const shm_writer_t *writer, size_t least, size_t most)
{
    size_t size = most < writer->capacity / 2 ? most : writer->capacity / 2;

    return size > least ? size : least;
}

static int make_room(shm_lane_t *lane, size_t least, size_t most, size_t *size)
{
    shm_writer_t *writer = &lane->writer;
    int line;

    most = most < SHM_MAX_FRAME ? most : SHM_MAX_FRAME;
    while (most > writer->capacity / 2 && shm_widen(lane, least)) {
    }

    /* The system had no pages for a long frame. The core hears of room soon, and tries again. */
    if (least > writer->capacity) {
        return NO_ROOM;
    }
    *size = size_to_give(writer, least, most);
    /* Lines that have left both cores' own caches by the next lap move twice as fast. */
    if (*size > SHM_INLINE && writer->end + *size > writer->capacity &&
        (writer->next - writer->burst_from >= WIDEN_AFTER ||
         (*size >= PLAIT_UCT_LEAST_FILL && ++writer->laps % WIDEN_LAPS == 0))) {
        shm_widen(lane, least);
    }
    line = find_room(writer, *size);
    if (line == NO_ROOM && shm_ring_refresh(lane)) {
        line = find_room(writer, *size);
        if (line == NO_ROOM && writer->next != writer->limit && shm_widen(lane, least)) {
            line = find_room(writer, *size);
        }
    }
    return line;
}

static inline uint8_t *give_cell(shm_writer_t *writer)
{
    writer->line = SHM_IN_CELL;
    return shm_cell_for(writer, writer->next)->frame;
}

static inline uint8_t *give_data(shm_lane_t *lane, uint32_t line)
{
    lane->base.ready = NULL;
    lane->writer.used = true;
    lane->writer.line = line;
    return lane->writer.data + (size_t)line * SHM_LINE;
}

static __attribute__((noinline)) uint8_t *reserve_slowly(shm_lane_t *lane, size_t least,
                                                         size_t *most)
{
    shm_writer_t *writer = &lane->writer;
    size_t size = 0;
    int line = lane->state == SHM_OPEN ? make_room(lane, least, *most, &size) : NO_ROOM;

    shm_poll_wake(lane);
    if (line == NO_ROOM) {
        writer->refused = (uint32_t)size;
        writer->cramped |= writer->next == writer->limit && writer->mask < SHM_CELLS;
        lane->blocked = true;
        return NULL;
    }

    *most = size;
    return line == SHM_IN_CELL ? give_cell(writer) : give_data(lane, (uint32_t)line);
}

uint8_t *shm_reserve(plait_uct_lane_t *base, size_t least, size_t *most)
{
    shm_lane_t *lane = shm_lane_of(base);
    shm_writer_t *writer = &lane->writer;

    if (shm_unlikely(writer->next == writer->limit)) {
        return reserve_slowly(lane, least, most);
    }
    if (*most <= SHM_INLINE) {
        return give_cell(writer);
    }
    return *most <= SHM_NARROW / 2 && writer->end + *most <= writer->stop
               ? give_data(lane, writer->end / SHM_LINE)
               : reserve_slowly(lane, least, most);
}

/* Some processors ignore a prefetch of a line that they share, and take such lines one round trip
 * at a time unless the stores stand together. */
static __attribute__((noinline)) void seize_cells(shm_lane_t *lane)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t left = writer->limit - writer->next;

    for (uint32_t ahead = 0; ahead < PREFETCH_AHEAD && ahead < left; ahead++) {
        volatile uint8_t *frame = shm_cell_for(writer, writer->next + ahead)->frame;

        frame[0] = 0;
        if (writer->two_lines) {
            frame[SHM_LINE] = 0;
        }
    }
    shm_notify(lane, SHM_WISH_FRAMES);
}

static inline void publish(shm_lane_t *lane, uint32_t line, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t number = writer->next;
    uint32_t left = writer->limit - number - 1;
    uint8_t *ready = left > 0 ? shm_cell_for(writer, number + 1)->frame : NULL;

    __atomic_store_n(&shm_cell_for(writer, number)->header, shm_header(number, line, length),
                     __ATOMIC_RELEASE);

    lane->base.ready = ready;
    writer->next = number + 1;
    writer->two_lines = line == SHM_IN_CELL && length > SHM_ONE_LINE;
    if (is_streaming(writer) && left >= PREFETCH_AHEAD) {
        shm_claim_cell(writer, number + PREFETCH_AHEAD);
    } else if (writer->two_lines && ready != NULL) {
        /* The reader polls only the first. */
        shm_prefetch_to_write(ready + SHM_LINE);
    }
    if (shm_unlikely(number % PREFETCH_AHEAD == 0) && is_streaming(writer)) {
        seize_cells(lane);
    } else {
        shm_notify(lane, SHM_WISH_FRAMES);
    }
}

/* The next frame is likely to be like the last, so its lines are taken from the reader at once. A
 * long one may be stored without fetching its lines, and in a stream it would only be waited for
 * sooner. */
static bool is_worth_claiming(const shm_writer_t *writer, size_t length)
{
    return !plait_copy_fetches_nothing(length) &&
           (length < PLAIT_UCT_LEAST_FILL ||
            (length <= PLAIT_UCT_MIN_FRAME && !shm_fills_past_cache(writer) &&
             !is_streaming(writer)));
}

static void claim_room(const shm_writer_t *writer, size_t length)
{
    int line = find_room(writer, length);
    size_t wanted = is_worth_claiming(writer, length) ? length : 1;

    for (size_t at = 0; line != NO_ROOM && at < wanted; at += SHM_LINE) {
        shm_prefetch_to_write(writer->data + (size_t)line * SHM_LINE + at);
    }
}

/* Short frames follow each other sooner than a line comes, so a stream claims for several. */
static inline void claim_ahead(shm_writer_t *writer)
{
    uint32_t at = writer->claimed > writer->end ? writer->claimed : writer->end;

    for (; at < writer->end + CLAIM_AHEAD; at += SHM_LINE) {
        shm_prefetch_to_write(writer->data + at);
    }
    writer->claimed = at;
}

/* What to leave free behind a frame of this length, which takes `lines`.
 *
 * Reading a frame sets off the processor's prefetcher, which runs on past its end. A gap keeps that
 * from taking the lines of the next, which are being claimed or written. A stream of short frames
 * claims far enough ahead to need none, and one of very long frames loses more by the room.
 *
 * A string copy is several times slower if its ends lie in the same line of their pages. With an
 * odd number of lines from frame to frame, only one in 64 does. */
static inline size_t gap_after(const shm_writer_t *writer, size_t length, size_t lines)
{
    if (length < GAP_AFTER) {
        return is_streaming(writer) ? 0 : GAP;
    }
    size_t gap = is_streaming(writer) && length > PLAIT_UCT_MIN_FRAME ? 0 : GAP;

    return lines % 2 == 0 ? gap + SHM_LINE : gap;
}

/* Notes the extent of the reserved frame, and finds the end of the room if that is in doubt. */
static inline void add_extent(shm_writer_t *writer, size_t length)
{
    size_t start = (size_t)writer->line * SHM_LINE;
    size_t end = (start + length + SHM_LINE - 1) / SHM_LINE * SHM_LINE;
    bool wraps = start != writer->end;

    writer->extents[writer->last++ % SHM_MOST_CELLS] =
        (shm_extent_t){.number = (uint16_t)writer->next, .line = (uint16_t)writer->line};
    writer->end = (uint32_t)end;
    if (shm_unlikely(wraps || end + CLAIM_AHEAD > writer->stop)) {
        writer->stop = (uint32_t)end_of_room(writer);
        writer->claimed = 0;
    }
    size_t gap = gap_after(writer, length, (end - start) / SHM_LINE);

    writer->end += end + gap <= writer->stop ? (uint32_t)gap : 0;
}

static __attribute__((noinline)) void commit_data(shm_lane_t *lane, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t line = writer->line;

    if (shm_unlikely(length <= SHM_INLINE)) {
        memcpy(give_cell(writer), writer->data + (size_t)line * SHM_LINE, SHM_INLINE);
        publish(lane, SHM_IN_CELL, length);
        return;
    }

    add_extent(writer, length);
    writer->line = SHM_IN_CELL;
    publish(lane, line, length);
    if (length < GAP_AFTER && is_streaming(writer) && writer->end + CLAIM_AHEAD <= writer->stop) {
        claim_ahead(writer);
    } else {
        claim_room(writer, length);
    }
}

void shm_commit(plait_uct_lane_t *base, size_t length)
{
    shm_lane_t *lane = shm_lane_of(base);

    if (shm_unlikely(lane->writer.line != SHM_IN_CELL)) {
        commit_data(lane, length);
    } else {
        publish(lane, SHM_IN_CELL, length);
    }
}

const uint8_t *shm_unread(plait_uct_lane_t *base, size_t *length)
{
    shm_lane_t *lane = shm_lane_of(base);
    shm_writer_t *writer = &lane->writer;
    const shm_cell_t *cell;

    if (lane->segment == NULL) {
        return NULL;
    }

    if (!writer->returning) {
        shm_ring_refresh(lane);
        writer->returning = true;
        writer->returned = writer->oldest;
    }
    if (writer->returned == writer->next) {
        return NULL;
    }

    cell = shm_cell_for(writer, writer->returned++);
    return shm_find_frame(cell, writer->data, __atomic_load_n(&cell->header, __ATOMIC_RELAXED),
                          length);
}
