/* The data path: writing frames to a lane's segment, and delivering the peer's. */
#include "shm.h"

#include "base/copy.h"

#include <string.h>

enum {
    PREFETCH_AHEAD = 16,     /* cells */
    READ_AHEAD = 4,          /* cells, while frames wait */
    PREFETCH_AFTER = 4,      /* frames in a row with no answer */
    PREFETCH_BYTES = 1024,   /* of a frame that has come; the processor follows on from there */
    BATCH = 32,              /* frames in one round: more would outrun posted receives */
    RETURN_AFTER = 32 << 10, /* bytes delivered before their space goes back, while more wait */
    WIDEN_AFTER = 32,        /* frames in a row with no answer */
    WIDEN_LAPS = 4,          /* or times round the data area */
    LAG_AFTER = 8,           /* frames with no pause among them, which make a stream */
    LAG_NS = 2000,           /* the writer's head start */
    GAP = 512,               /* bytes, */
    GAP_AFTER = 768,         /* after frames of this length or more */
    ONE_LINE = SHM_LINE - offsetof(shm_cell_t, frame), /* bytes of a frame beside its header */
    NO_ROOM = -1
};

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
    lane->reader.deliver = lane->iface->base.host->deliver;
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

/* The next write has to ask for room, by the slow path. */
void shm_ring_stop_writing(shm_lane_t *lane)
{
    lane->writer.limit = lane->writer.next;
    lane->base.ready = NULL;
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
    __asm__ volatile(""); /* as in plait_prefetch() */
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

static inline void return_space(shm_lane_t *lane)
{
    lane->reader.held = 0;
    __atomic_store_n(&lane->ours->consumed, lane->reader.next, __ATOMIC_RELEASE);
    notify(lane, SHM_WISH_ROOM);
}

/* While frames wait, fetches a later cell: both of its lines, unless the last frame was short. */
static inline void read_ahead(const shm_reader_t *reader, size_t length)
{
    const shm_cell_t *cell = &reader->cells[(reader->next + READ_AHEAD) % SHM_CELLS];

    plait_prefetch(cell);
    if (length > ONE_LINE) {
        plait_prefetch(cell->frame + ONE_LINE);
    }
}

/* A reader at the heels of a stream of short frames takes each cell from under the writer, which
 * slows both to the pace of a round trip. So it gives the writer a head start. */
static inline void catch_up(shm_reader_t *reader)
{
    if (shm_unlikely(reader->next - reader->caught_up >= LAG_AFTER) && !reader->last_was_long) {
        reader->lag_until = shm_clock() + LAG_NS;
    }
    reader->caught_up = reader->next;
}

/* Where a frame outside its cell lies. Fails the lane, and returns NULL, if that is nowhere. */
static __attribute__((noinline)) const uint8_t *open_frame(shm_lane_t *lane, uint64_t header)
{
    shm_reader_t *reader = &lane->reader;
    size_t length;
    const uint8_t *frame = find_frame(reader->cell, reader->data, header, &length);

    if (frame == NULL) {
        shm_fail(lane, PLAIT_ERR_PROTOCOL, "the peer wrote a frame outside its ring");
        return NULL;
    }
    plait_prefetch_run(frame, length, PREFETCH_BYTES);
    reader->held += (uint32_t)length;
    reader->last_was_long = length >= PLAIT_UCT_LEAST_FILL;
    return frame;
}

/* Delivers the frame that has come, and those behind it as far as the end of a batch. Only then
 * does their space go back: a writer that waits for room keeps taking that line away. */
unsigned shm_ring_receive(shm_lane_t *lane)
{
    shm_reader_t *reader = &lane->reader;
    const shm_cell_t *cell = reader->cell;
    uint64_t header = __atomic_load_n(&cell->header, __ATOMIC_RELAXED);
    uint32_t first = reader->next;
    bool awaited = false;

    if (shm_unlikely(__atomic_load_n(&lane->theirs->aborted, __ATOMIC_RELAXED))) {
        shm_fail(lane, PLAIT_ERR_RESET, "the peer closed the lane");
        return 1;
    }

    /* In an exchange an answer follows, and its line can be on the way while it is worked out. */
    if (lane->writer.next != lane->writer.burst_from) {
        claim_cell(&lane->writer, lane->writer.next);
        lane->writer.burst_from = lane->writer.next;
        awaited = reader->waiting;
    }
    reader->waiting = false;
    reader->last_was_long = false;
    do {
        size_t length = header >> 48;
        const uint8_t *frame = cell->frame;

        if (shm_unlikely((uint16_t)(header >> 32) != SHM_IN_CELL || length > SHM_INLINE) &&
            (frame = open_frame(lane, header)) == NULL) {
            return 1;
        }
        if (shm_unlikely(!reader->deliver(&lane->base, frame, length))) {
            return_space(lane);
            shm_ring_stop_reading(lane);
            return 1;
        }

        reader->cell = cell = &reader->cells[++reader->next % SHM_CELLS];
        /* An awaited answer tends to come alone, and a look behind it may miss the cache. */
        if (awaited) {
            reader->caught_up = reader->next;
            break;
        }
        header = __atomic_load_n(&cell->header, __ATOMIC_ACQUIRE);
        if (!shm_header_is_for(header, reader->next)) {
            catch_up(reader);
            break;
        }
        read_ahead(reader, length);
    } while (reader->next % BATCH != 0 && reader->held < RETURN_AFTER);
    return_space(lane);
    return reader->next - first;
}

/* Delivers all that the ring can hold. */
void shm_ring_drain(shm_lane_t *lane)
{
    for (unsigned count = 0; count < SHM_CELLS && shm_has_frame(lane);) {
        count += shm_ring_receive(lane);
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
        return writer->end + size <= writer->capacity ? (int)(writer->end / SHM_LINE) : 0;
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
    while (most > writer->capacity / 2 && shm_widen(lane, least)) {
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
    lane->base.ready = NULL;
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

/* Some processors ignore a prefetch of a line that they share, and take such lines one round trip
 * at a time unless the stores stand together. */
static __attribute__((noinline)) void seize_cells(shm_lane_t *lane)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t left = writer->limit - writer->next;

    for (uint32_t ahead = 0; ahead < PREFETCH_AHEAD && ahead < left; ahead++) {
        volatile uint8_t *frame = writer->cells[(writer->next + ahead) % SHM_CELLS].frame;

        frame[0] = 0;
        if (writer->two_lines) {
            frame[SHM_LINE] = 0;
        }
    }
    notify(lane, SHM_WISH_FRAMES);
}

static inline void publish(shm_lane_t *lane, uint32_t line, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    shm_cell_t *cells = writer->cells;
    uint32_t number = writer->next;
    uint32_t left = writer->limit - number - 1;
    uint8_t *ready = left > 0 ? cells[(number + 1) % SHM_CELLS].frame : NULL;

    __atomic_store_n(&cells[number % SHM_CELLS].header, shm_header(number, line, length),
                     __ATOMIC_RELEASE);

    lane->base.ready = ready;
    writer->next = number + 1;
    writer->two_lines = line == SHM_IN_CELL && length > ONE_LINE;
    if (is_streaming(writer) && left >= PREFETCH_AHEAD) {
        claim_cell(writer, number + PREFETCH_AHEAD);
    } else if (writer->two_lines && ready != NULL) {
        /* The reader polls only the first. */
        prefetch_to_write(ready + SHM_LINE);
    }
    if (shm_unlikely(number % PREFETCH_AHEAD == 0) && is_streaming(writer)) {
        seize_cells(lane);
    } else {
        notify(lane, SHM_WISH_FRAMES);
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
        prefetch_to_write(writer->data + (size_t)line * SHM_LINE + at);
    }
}

/* Reading a frame of some length sets off the processor's prefetcher, which runs on past its end.
 * A gap keeps that from taking back the lines that were claimed for the next. */
static size_t with_gap(const shm_writer_t *writer, size_t length)
{
    return length >= GAP_AFTER && is_worth_claiming(writer, length) &&
                   find_room(writer, length + GAP) == (int)writer->line
               ? length + GAP
               : length;
}

static __attribute__((noinline)) void commit_data(shm_lane_t *lane, size_t length)
{
    shm_writer_t *writer = &lane->writer;
    uint32_t line = writer->line;
    size_t start = (size_t)line * SHM_LINE;
    size_t end = start + with_gap(writer, length);

    writer->line = SHM_IN_CELL;
    if (length <= SHM_INLINE) {
        memcpy(writer->cells[writer->next % SHM_CELLS].frame, writer->data + start, SHM_INLINE);
        publish(lane, SHM_IN_CELL, length);
        return;
    }

    writer->extents[writer->last++ % SHM_CELLS] =
        (shm_extent_t){.number = (uint16_t)writer->next, .line = (uint16_t)line};
    writer->end = (uint32_t)((end + SHM_LINE - 1) / SHM_LINE * SHM_LINE);
    publish(lane, line, length);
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
