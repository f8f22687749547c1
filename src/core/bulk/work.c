/* Cutting transfers into pieces of work, and taking their completions.
 *
 * Memory that a device cannot reach goes through the lane's bounce buffer, a ring that empties in
 * the order it filled. */
#include "base/minmax.h"
#include "core/bulk/rdma.h"
#include <sys/mman.h>

#define MOST_SHARE ((size_t)256 << 10)
#define SHARED_WINDOW ((size_t)1 << 20)
#define SOLE_WINDOW ((size_t)4 << 20)
#define BOUNCE_SIZE ((size_t)64 << 10)
#define BOUNCED_PIECE (BOUNCE_SIZE / 4)

typedef struct piece {
    plait_operation_t *operation; /* NULL once it has ended */
    size_t offset;
    uint8_t *bounced;
} piece_t;

typedef struct plait_lane_work {
    unsigned count;
    unsigned posted;
    size_t bytes;
    bool in_the_way;     /* of more work */
    uint64_t unreported; /* read from a source, which has not been told */
    plait_uct_work_t items[PLAIT_UCT_MAX_WORK];
    piece_t pieces[PLAIT_UCT_MAX_WORK];
    uint8_t *bounce;
    size_t bounce_next;
    plait_registration_t bounce_keys;
} lane_work_t;

/* ---- The bounce buffer ---- */

static const plait_uct_registration_t *bounce_keys(plait_lane_t *lane)
{
    plait_worker_t *worker = lane->iface->worker;
    lane_work_t *work = bulk_of(lane)->work;

    /* Pages of its own, since older kernels hide registered ones from a forked child. */
    uint8_t *pages = work->bounce == NULL ? mmap(NULL, BOUNCE_SIZE, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                          : MAP_FAILED;

    if (pages != MAP_FAILED) {
        plait_buffer_t bounce = plait_buffer_of_bytes(pages, BOUNCE_SIZE);

        work->bounce = pages;
        plait_registration_init(&work->bounce_keys, &bounce, BOUNCE_SIZE, PLAIT_UCT_LOCAL_WRITE,
                                plait_random_id(&worker->random));
    }
    return plait_registration_keys(worker->context, &work->bounce_keys, plait_lane_rdma(lane),
                                   lane->uct->domain);
}

/* Where the next bounced piece can start, or NULL while the largest would not fit. */
static uint8_t *bounce_room(const lane_work_t *work)
{
    uint8_t *next = work->bounce + work->bounce_next;

    for (unsigned i = 0; i < work->count; i++) {
        const uint8_t *oldest = work->pieces[i].bounced;

        if (oldest != NULL) {
            next = oldest < next && work->bounce_next > BOUNCE_SIZE - BOUNCED_PIECE ? work->bounce
                                                                                    : next;
            return oldest < next || (size_t)(oldest - next) >= BOUNCED_PIECE ? next : NULL;
        }
    }
    return work->bounce;
}

/* ---- Posting ---- */

/* Small transfers are bounced even from a region, which is quicker than looking for one. */
static const plait_uct_registration_t *own_keys(plait_operation_t *operation, plait_lane_t *lane)
{
    return bulk_of(operation)->total > PLAIT_FRAGMENT ? plait_rdma_keys(operation, lane) : NULL;
}

static plait_lane_map_t keyed_lanes(const plait_operation_t *operation)
{
    const plait_session_t *session = operation->session;
    plait_lane_map_t lanes = 0;

    plait_lane_map_for_each (slot, plait_session_work_lanes(session)) {
        const plait_lane_t *lane = plait_session_lane(session, slot);

        if (plait_rdma_far_key(bulk_of(operation)->rdma, lane) != NULL &&
            (lane->heard || !bulk_of(operation)->rdma->writes)) {
            lanes |= plait_lane_bit(slot);
        }
    }
    return lanes;
}

static uint64_t backlog_of(plait_lane_t *lane, const plait_turn_t *turn)
{
    lane_work_t *work = bulk_of(lane)->work;
    size_t window = plait_lane_map_has_several(turn->lanes) ? SHARED_WINDOW : SOLE_WINDOW;

    if (work == NULL) {
        return 0;
    }
    if (work->count < PLAIT_UCT_MAX_WORK && work->bytes < window) {
        return work->bytes;
    }
    work->in_the_way = true;
    return PLAIT_LANE_FULL;
}

/* Only a fence or a flush can wait for such a put. A GPU's region is itself read to confirm one,
 * which has to be soon: its owner may see the bytes and unmap it. */
static bool is_lazy(const plait_operation_t *operation)
{
    return bulk_of(operation)->rdma->writes && !bulk_of(operation)->rdma->to_gpu &&
           (operation->flags & (PLAIT_OPERATION_POOLED | PLAIT_OPERATION_FOLLOWED)) ==
               PLAIT_OPERATION_POOLED;
}

/* Skips what has landed. Returns how much is missing from there on, up to `limit`. */
static size_t next_missing(plait_operation_t *operation, size_t limit)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    size_t length = bulk_of(operation)->total - rdma->next;

    if (!plait_ranges_has(&bulk_of(operation)->ranges, rdma->next, &length)) {
        rdma->next += length;
        length = bulk_of(operation)->total - rdma->next;
        plait_ranges_has(&bulk_of(operation)->ranges, rdma->next, &length);
    }
    return plait_min(length, limit);
}

/* The far address of the next byte. Lowers `*length` to the end of its extent. */
static uint64_t far_place(plait_rdma_t *rdma, size_t *length)
{
    while (rdma->next - rdma->extent_offset >= rdma->extents[rdma->extent_index].length) {
        rdma->extent_offset += rdma->extents[rdma->extent_index++].length;
    }
    plait_wire_extent_t extent = rdma->extents[rdma->extent_index];
    uint64_t skip = rdma->next - rdma->extent_offset;

    *length = plait_min(*length, extent.length - skip);
    return extent.start + skip + rdma->shift;
}

/* `bounced` is NULL if `keys` are those of the operation's own buffer. False if a GPU's copy
 * failed.
 */
static bool add_piece(plait_operation_t *operation, plait_lane_t *lane,
                      const plait_uct_registration_t *keys, uint8_t *bounced, size_t length)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    lane_work_t *work = bulk_of(lane)->work;
    plait_uct_work_t *item = &work->items[work->count];
    struct iovec near;

    *item = (plait_uct_work_t){.remote = far_place(rdma, &length),
                               .local_key = keys->local_key,
                               .remote_key = plait_rdma_far_key(rdma, lane)->key,
                               .write = bulk_of(operation)->rdma->writes,
                               .to_gpu = rdma->to_gpu,
                               .lazy = is_lazy(operation)};
    if (bounced == NULL) {
        plait_buffer_pieces(&operation->buffer, rdma->next, &length, &near, 1);
        item->local = plait_registration_place(&rdma->local, near.iov_base);
    } else {
        item->local = plait_registration_place(&work->bounce_keys, bounced);
        work->bounce_next = (size_t)(bounced - work->bounce) + length;
    }
    if (bounced != NULL && item->write &&
        plait_buffer_read(&operation->buffer, rdma->next, bounced, length) == 0) {
        return false;
    }
    operation->flags |= bounced == NULL || item->write ? PLAIT_OPERATION_TOUCHED : 0;
    item->length = (uint32_t)length;
    work->pieces[work->count++] = (piece_t){operation, rdma->next, bounced};
    work->bytes += length;
    rdma->next += length;
    rdma->in_flight++;
    return true;
}

static size_t move(plait_operation_t *operation, plait_lane_t *lane, plait_turn_t *turn)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    size_t share = bulk_of(operation)->total / (unsigned)__builtin_popcountll(turn->lanes) + 1;
    size_t most = plait_lane_map_has_several(turn->lanes) ? MOST_SHARE : PLAIT_UCT_MAX_PIECE;
    size_t length = next_missing(operation, plait_min(plait_max(share, PLAIT_LEAST_SHARE), most));
    size_t start = rdma->next;
    const plait_uct_registration_t *keys;
    uint8_t *bounced;

    if (bulk_of(lane)->work == NULL &&
        (bulk_of(lane)->work = calloc(1, sizeof(lane_work_t))) == NULL) {
        rdma->barred |= plait_lane_bit(connect_of(lane)->slot);
        return 0;
    }
    if ((keys = own_keys(operation, lane)) != NULL) {
        add_piece(operation, lane, keys, NULL, length);
    } else if ((keys = bounce_keys(lane)) == NULL) {
        rdma->barred |= plait_lane_bit(connect_of(lane)->slot);
    } else if ((bounced = bounce_room(bulk_of(lane)->work)) == NULL) {
        bulk_of(lane)->work->in_the_way = true;
    } else if (!add_piece(operation, lane, keys, bounced, plait_min(length, BOUNCED_PIECE))) {
        rdma->barred = ~(plait_lane_map_t)0;
    }
    return rdma->next - start;
}

/* A lost read is made again on another lane. A lost write may yet land, so only the target can
 * finish its put. */
static bool recover(plait_operation_t *operation)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;

    rdma->stalled = false;
    rdma->next = 0;
    rdma->extent_index = 0;
    rdma->extent_offset = 0;
    plait_rdma_relocate(rdma);
    return !bulk_of(operation)->rdma->writes && ++rdma->setbacks == 1;
}

static plait_lane_map_t lanes_for(plait_operation_t *operation)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;

    if (rdma->stalled
            ? rdma->in_flight > 0
            : rdma->next == bulk_of(operation)->total || next_missing(operation, 1) == 0) {
        return 0;
    }
    plait_lane_map_t keyed = !rdma->stalled || recover(operation) ? keyed_lanes(operation) : 0;
    plait_lane_map_t lanes = keyed & ~rdma->barred;

    if (lanes == 0 && rdma->in_flight == 0) {
        plait_rdma_give_up(operation, keyed != 0);
    }
    return lanes;
}

static unsigned ring_doorbell(plait_lane_t *lane)
{
    lane_work_t *work = bulk_of(lane)->work;

    if (work == NULL || work->posted == work->count) {
        return 0;
    }
    unsigned taken = plait_lane_rdma(lane)->post(lane->uct, &work->items[work->posted],
                                                 work->count - work->posted);

    work->posted += taken;
    plait_lane_mark_working(lane);
    plait_lane_note_traffic(lane);
    return taken;
}

static void confirm_if_awaited(const plait_session_t *session, plait_lane_t *lane)
{
    lane_work_t *work = bulk_of(lane)->work;

    if (work != NULL && plait_lane_rdma(lane)->confirm != NULL &&
        (work->in_the_way || plait_order_has_barrier(session) ||
         session->sending != PLAIT_SENDING_OPEN)) {
        work->in_the_way = false;
        plait_lane_rdma(lane)->confirm(lane->uct);
    }
}

static unsigned ring_doorbells(plait_session_t *session)
{
    unsigned work = 0;

    plait_lane_map_for_each (slot, connect_of(session)->offloading) {
        work += ring_doorbell(plait_session_lane(session, slot));
        confirm_if_awaited(session, plait_session_lane(session, slot));
    }
    return work;
}

const plait_mover_t plait_rdma_mover = {.stage = PLAIT_STAGE_MOVING,
                                        .lanes = lanes_for,
                                        .backlog = backlog_of,
                                        .move = move,
                                        .end = ring_doorbells};

/* ---- Completing ---- */

static void count_piece(plait_lane_t *lane, const plait_operation_t *operation,
                        const plait_uct_work_t *item)
{
    *(item->write ? &lane->counters->bytes_sent : &lane->counters->bytes_received) += item->length;
    bulk_of(lane)->work->unreported +=
        bulk_of(operation)->rdma->role == PLAIT_RDMA_READER ? item->length : 0;
}

uint64_t plait_work_take_unreported(plait_lane_t *lane)
{
    uint64_t bytes = 0;

    if (bulk_of(lane)->work != NULL) {
        bytes = bulk_of(lane)->work->unreported;
        bulk_of(lane)->work->unreported = 0;
    }
    return bytes;
}

/* Chunks that were sent before a lane failed may have brought some of it. */
static void land(piece_t piece, const plait_uct_work_t *item)
{
    plait_operation_t *operation = piece.operation;
    size_t length;

    for (size_t done = 0; done < item->length; done += length) {
        size_t offset = piece.offset + done;

        length = item->length - done;
        if (!plait_ranges_has(&bulk_of(operation)->ranges, offset, &length)) {
            continue;
        }
        if (piece.bounced != NULL && !item->write) {
            if (!plait_transfer_lock(operation)) {
                return;
            }
            operation->flags |= PLAIT_OPERATION_TOUCHED;
            plait_buffer_write(&operation->buffer, offset, piece.bounced + done, length);
            plait_transfer_unlock(operation);
        }
        if (!plait_transfer_landed(operation, offset, length)) {
            return;
        }
    }
}

void plait_work_completed(plait_uct_lane_t *uct, unsigned count)
{
    plait_lane_t *lane = uct->owner;
    lane_work_t *work = bulk_of(lane)->work;

    for (; count > 0 && lane->state == PLAIT_LANE_LIVE; count--) {
        plait_uct_work_t item = work->items[0];
        piece_t piece = work->pieces[0];

        work->posted--;
        work->count--;
        work->bytes -= item.length;
        memmove(work->items, work->items + 1, work->count * sizeof item);
        memmove(work->pieces, work->pieces + 1, work->count * sizeof piece);
        plait_session_wake(lane->session);
        if (piece.operation != NULL) {
            bulk_of(piece.operation)->rdma->in_flight--;
            count_piece(lane, piece.operation, &item);
            land(piece, &item);
        }
    }
}

/* ---- Stopping ---- */

/* A bounced read can be left to finish. So can a bounced write, if no later put could overtake it.
 * That spares the lane of a lingering worker, whose sends may still be on it. */
bool plait_work_forget(plait_lane_t *lane, const plait_operation_t *operation)
{
    lane_work_t *work = bulk_of(lane)->work;
    bool is_last = lane->session->sending == PLAIT_SENDING_ABANDONED && operation->worker->closing;
    bool harmless = true;

    for (unsigned i = 0; work != NULL && i < work->count; i++) {
        if (work->pieces[i].operation == operation) {
            work->pieces[i].operation = NULL;
            harmless &= work->pieces[i].bounced != NULL && (is_last || !work->items[i].write);
        }
    }
    return harmless;
}

bool plait_work_is_writing(const plait_lane_t *lane)
{
    for (unsigned i = 0; bulk_of(lane)->work != NULL && i < bulk_of(lane)->work->posted; i++) {
        if (bulk_of(lane)->work->items[i].write) {
            return true;
        }
    }
    return false;
}

static void lose(piece_t *piece)
{
    bulk_of(piece->operation)->rdma->in_flight--;
    bulk_of(piece->operation)->rdma->stalled = true;
    piece->operation = NULL;
}

/* A get's bounced read can be made again while the first goes on. Any other could write its buffer
 * late, or find its source's key gone, which breaks the lane. A late write could undo a later one.
 */
bool plait_work_leave(plait_lane_t *lane)
{
    lane_work_t *work = bulk_of(lane)->work;
    bool all = true;

    for (unsigned i = 0; work != NULL && i < work->count; i++) {
        piece_t *piece = &work->pieces[i];

        if (piece->operation != NULL && piece->bounced != NULL && !work->items[i].write &&
            plait_rdma_is_unasked(piece->operation)) {
            lose(piece);
            plait_session_wake(lane->session);
        }
        all &= piece->operation == NULL;
    }
    return all;
}

void plait_work_halt(plait_lane_t *lane, bool deliver)
{
    lane_work_t *work = bulk_of(lane)->work;

    if (deliver && (work == NULL || work->count == 0)) {
        plait_lane_rdma(lane)->seal(lane->uct);
        return;
    }
    plait_lane_rdma(lane)->halt(lane->uct);
    for (unsigned i = 0; work != NULL && i < work->count; i++) {
        if (work->pieces[i].operation != NULL) {
            lose(&work->pieces[i]);
        }
    }
}

void plait_work_free(plait_lane_t *lane)
{
    if (bulk_of(lane)->work != NULL && bulk_of(lane)->work->bounce != NULL) {
        plait_registration_end(&bulk_of(lane)->work->bounce_keys);
        munmap(bulk_of(lane)->work->bounce, BOUNCE_SIZE);
    }
    free(bulk_of(lane)->work);
}
