/* The data path: writing frames to a lane's segment, and delivering the peer's. */
#include "shm.h"

#include <string.h>

enum {
    PREFETCH_AHEAD = 8,      /* cells */
    PREFETCH_AFTER = 4,      /* frames in a row with no answer */
    PREFETCH_BYTES = 1024,   /* of a frame that has come; the processor follows on from there */
    RETURN_AFTER = 32 << 10, /* bytes delivered before their space goes back, while more wait */
    LAG_AFTER = 8,           /* frames with no pause among them, which make a stream */
    LAG_NS = 2000,           /* the writer's head start */
    GAP = 512,               /* bytes, */
    GAP_AFTER = 768,         /* after frames of this length or more */
    NO_ROOM = -1
};

_Static_assert(sizeof(shm_cell_t) == SHM_APART, "no two cells are fetched as a pair");
_Static_assert(SHM_NARROW >= PLAIT_UCT_MIN_FRAME, "any frame fits without the budget");
_Static_assert(SHM_WIDE / SHM_LINE < SHM_IN_CELL, "a header can name any line");

void shm_ring_start(shm_lane_t *lane, shm_segment_t *segment, unsigned side)
{
    lane->segment = segment;
    lane->ours = &segment->sides[side];
    lane->theirs = &segment->sides[!side];
    lane->reader.cells = segment->cells[!side];
    lane->reader.data = segment->data[!side];
    lane->reader.cell = lane->reader.cells;
    lane->writer.cells = segment->cells[side];
    lane->writer.data = segment->data[side];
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

static __attribute__((noinline)) void ring_if_wished(shm_lane_t *lane, uint32_t bell)
{
    uint32_t *wish = &lane->theirs->wish;

    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if ((__atomic_load_n(wish, __ATOMIC_RELAXED) & bell) &&
        (__atomic_fetch_and(wish, ~bell, __ATOMIC_RELAXED) & bell)) {
        shm_ring_bell(lane);
    }
}

/* Follows each publication. Without a fence the processor may read the wish before the publication
 * is visible; a peer that has just made its wish allows for that, in poll.c. */
static inline void notify(shm_lane_t *lane, uint32_t bell)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (shm_unlikely(__atomic_load_n(&lane->theirs->wish, __ATOMIC_RELAXED) != 0)) {
        ring_if_wished(lane, bell);
    }
}

/* The frame that a header describes, or NULL if it would reach outside its place. */
static inline const uint8_t *find_frame(const shm_cell_t *cell, const uint8_t *data,
                                        uint64_t header, size_t *length)
{
    size_t line = (uint16_t)(header >> 32);

    *length = header >> 48;
    if (line == SHM_IN_CELL) {
        return *length <= SHM_INLINE ? cell->frame : NULL;
    }

    return line * SHM_LINE + *length <= SHM_WIDE ? data + line * SHM_LINE : NULL;
}

static inline void prefetch_to_write(const uint8_t *line)
{
#ifdef __x86_64__
    /* The builtin gives a read prefetch unless the whole build targets newer processors. */
    __asm__("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Starts taking a cell's lines from the reader, as many as the last frame needed. */
static inline void claim_cell(const shm_writer_t *writer, uint32_t number)
{
    const uint8_t *cell = (const uint8_t *)&writer->cells[number % SHM_CELLS];

    prefetch_to_write(cell);
    if (writer->two_lines) {
        prefetch_to_write(cell + SHM_LINE);
    }
}

/* ---- Reading ---- */

static void return_space(shm_lane_t *lane)
{
    lane->reader.held = 0;
    __atomic_store_n(&lane->ours->consumed, lane->reader.next, __ATOMIC_RELEASE);
    notify(lane, SHM_WISH_ROOM);
}

/* Has a long frame's first lines come together, and not one after another. */
static void fetch_early(const uint8_t *frame, size_t length)
{
    for (size_t at = 0; at < length && at < PREFETCH_BYTES; at += SHM_LINE) {
        __builtin_prefetch(frame + at);
    }
}

/* A reader at the heels of a stream of short frames takes each cell from under the writer, which
 * slows both to the pace of a round trip. So it gives the writer a head start. */
static void catch_up(shm_lane_t *lane, size_t last_length)
{
    shm_reader_t *reader = &lane->reader;

    return_space(lane);
    if (reader->next - reader->caught_up >= LAG_AFTER && last_length < PLAIT_UCT_LEAST_FILL) {
        reader->lag_until = shm_clock() + LAG_NS;
    }
    reader->caught_up = reader->next;
}

/* Delivers up to `most` frames, and stops once past their share of the widest data area: between
 * batches the core asks for more of a long message. SHM_CELLS takes all that there can be. */
unsigned shm_ring_receive(shm_lane_t *lane, unsigned most)
{
    bool (*deliver)(plait_uct_lane_t *, const uint8_t *, size_t) = lane->iface->base.host->deliver;
    shm_reader_t *reader = &lane->reader;
    size_t bytes = 0;
    unsigned count = 0;

    if (!shm_has_frame(lane)) {
        return 0;
    }

    if (shm_unlikely(__atomic_load_n(&lane->theirs->aborted, __ATOMIC_RELAXED))) {
        shm_fail(lane, PLAIT_ERR_RESET, "the peer closed the lane");
        return 1;
    }

    /* In an exchange an answer follows, and its line can be on the way while it is worked out. */
    if (lane->writer.next != lane->writer.burst_from) {
        claim_cell(&lane->writer, lane->writer.next);
    }
    lane->writer.burst_from = lane->writer.next;
    for (;;) {
        uint64_t header = __atomic_load_n(&reader->cell->header, __ATOMIC_RELAXED);
        size_t length;
        const uint8_t *frame = find_frame(reader->cell, reader->data, header, &length);

        count++;
        if (shm_unlikely(frame == NULL)) {
            shm_fail(lane, PLAIT_ERR_PROTOCOL, "the peer wrote a frame outside its ring");
            return count;
        }
        if (length > SHM_INLINE) {
            fetch_early(frame, length);
            reader->held += (uint32_t)length;
            bytes += length;
        }
        if (shm_unlikely(!deliver(&lane->base, frame, length))) {
            return_space(lane);
            shm_ring_stop_reading(lane);
            return count;
        }

        reader->cell = &reader->cells[++reader->next % SHM_CELLS];
        if (!shm_has_frame(lane)) {
            catch_up(lane, length);
            return count;
        }
        /* A writer that waits for room keeps taking that line away, so each return stalls. */
        if (reader->next % (SHM_CELLS / 4) == 0 || reader->held >= RETURN_AFTER) {
            return_space(lane);
        }
        if (count == most || bytes > (size_t)most * (SHM_WIDE / SHM_CELLS)) {
            return count;
        }
    }
}

/* ---- Writing ---- */

/* Taking cells early speeds up a stream. In an exchange it would cost the reader a miss on each
 * look at an empty cell, which it otherwise still has from the last lap. */
static inline bool is_streaming(const shm_writer_t *writer)
{
    return writer->next - writer->burst_from > PREFETCH_AFTER;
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
           (uint16_t)(writer->extents[writer->first % SHM_CELLS].number - writer->oldest) < freed) {
        writer->first++;
    }

    writer->oldest = consumed;
    if (lane->state == SHM_OPEN) {
        uint32_t unclaimed = writer->limit - writer->next;

        writer->limit = consumed + SHM_CELLS;
        for (; is_streaming(writer) && unclaimed < PREFETCH_AHEAD &&
               unclaimed < writer->limit - writer->next;
             unclaimed++) {
            claim_cell(writer, writer->next + unclaimed);
        }
    }
    return true;
}

/* The line at which a frame of this size can go, SHM_IN_CELL, or NO_ROOM. */
static int find_room(const shm_writer_t *writer, size_t size)
{
    size_t start;

    if (writer->next == writer->limit) {
        return NO_ROOM;
    }
    if (size <= SHM_INLINE) {
        return SHM_IN_CELL;
    }
    if (writer->first == writer->last) {
        return 0;
    }

    start = (size_t)writer->extents[writer->first % SHM_CELLS].line * SHM_LINE;
    if (writer->end + size <= (writer->end > start ? writer->capacity : start)) {
        return (int)(writer->end / SHM_LINE);
    }

    return writer->end > start && size <= start ? 0 : NO_ROOM;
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
    while (most > writer->capacity / 2 && shm_widen(lane)) {
    }

    *size = size_to_give(writer, least, most);
    line = find_room(writer, *size);
    if (line == NO_ROOM && shm_ring_refresh(lane)) {
        line = find_room(writer, *size);
        if (line == NO_ROOM && writer->next != writer->limit && shm_widen(lane)) {
            line = find_room(writer, *size);
        }
    }
    return line;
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
        lane->blocked = true;
        return NULL;
    }

    *most = size;
    writer->used |= line != SHM_IN_CELL;
    writer->line = (uint32_t)line;
    return line == SHM_IN_CELL ? writer->cells[writer->next % SHM_CELLS].frame
                               : writer->data + (size_t)line * SHM_LINE;
}

uint8_t *shm_reserve(plait_uct_lane_t *base, size_t least, size_t *most)
{
    shm_lane_t *lane = shm_lane_of(base);
    shm_writer_t *writer = &lane->writer;

    if (shm_unlikely(*most > SHM_INLINE || writer->next == writer->limit)) {
        return reserve_slowly(lane, least, most);
    }

    writer->line = SHM_IN_CELL;
    return writer->cells[writer->next % SHM_CELLS].frame;
}

static inline void publish(shm_lane_t *lane, uint32_t line, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t number = writer->next++;

    __atomic_store_n(&writer->cells[number % SHM_CELLS].header, shm_header(number, line, length),
                     __ATOMIC_RELEASE);

    writer->two_lines = line == SHM_IN_CELL && length > SHM_LINE - sizeof(uint64_t);
    if (is_streaming(writer) && writer->limit - number > PREFETCH_AHEAD) {
        claim_cell(writer, number + PREFETCH_AHEAD);
    } else if (writer->two_lines && writer->next != writer->limit) {
        /* The reader polls only the first. */
        prefetch_to_write((const uint8_t *)&writer->cells[writer->next % SHM_CELLS] + SHM_LINE);
    }
    notify(lane, SHM_WISH_FRAMES);
}

/* The next frame is likely to be like the last. A long one may go past the cache, all but its
 * first line. */
static void claim_room(const shm_writer_t *writer, size_t length)
{
    int line = find_room(writer, length);
    size_t wanted = length < PLAIT_UCT_LEAST_FILL ? length : 1;

    for (size_t at = 0; line != NO_ROOM && at < wanted; at += SHM_LINE) {
        prefetch_to_write(writer->data + (size_t)line * SHM_LINE + at);
    }
}

/* Reading a frame of some length sets off the processor's prefetcher, which runs on past its end.
 * A gap keeps that from taking back the lines that were claimed for the next. */
static size_t with_gap(const shm_writer_t *writer, size_t length)
{
    return length >= GAP_AFTER && length < PLAIT_UCT_LEAST_FILL &&
                   find_room(writer, length + GAP) == (int)writer->line
               ? length + GAP
               : length;
}

static __attribute__((noinline)) void commit_data(shm_lane_t *lane, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    size_t start = (size_t)writer->line * SHM_LINE;

    if (length <= SHM_INLINE) {
        memcpy(writer->cells[writer->next % SHM_CELLS].frame, writer->data + start, SHM_INLINE);
        publish(lane, SHM_IN_CELL, length);
        return;
    }

    size_t end = start + with_gap(writer, length);

    writer->extents[writer->last++ % SHM_CELLS] =
        (shm_extent_t){.number = (uint16_t)writer->next, .line = (uint16_t)writer->line};
    writer->end = (uint32_t)((end + SHM_LINE - 1) / SHM_LINE * SHM_LINE);
    publish(lane, writer->line, length);
    claim_room(writer, length);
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

    cell = &writer->cells[writer->returned++ % SHM_CELLS];
    return find_frame(cell, writer->data, __atomic_load_n(&cell->header, __ATOMIC_RELAXED), length);
}
