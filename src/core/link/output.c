/* Putting packets, acknowledgements and chunks on a lane, and finishing those cut short. */
#include "base/minmax.h"
#include "core/link/records.h"
#include "core/tls/tls.h"

#define FILL_PIECES 32

void plait_lane_note_traffic(plait_lane_t *lane)
{
    lane->session->records.wrote = true;
    plait_records_note_traffic(lane->session);
}

static size_t send_encrypted(plait_lane_t *lane, const struct iovec *iov, size_t length)
{
    size_t taken = plait_tls_send(lane->tls, iov, length);

    lane->iface->encrypted_bytes += lane->state == PLAIT_LANE_LIVE ? taken : 0;
    return taken;
}

size_t plait_lane_write(plait_lane_t *lane, const struct iovec *iov, unsigned count, size_t length)
{
    size_t taken = plait_lane_is_encrypted(lane) ? send_encrypted(lane, iov, length)
                                                 : lane->ops->send(lane->uct, iov, count);

    lane->blocked = taken < length;
    lane->counters->bytes_sent += taken;
    if (lane->state == PLAIT_LANE_LIVE) {
        plait_lane_note_traffic(lane);
    }
    return taken;
}

size_t plait_lane_overhead(const plait_lane_t *lane)
{
    return plait_lane_is_encrypted(lane) ? PLAIT_TLS_OVERHEAD : 0;
}

bool plait_lane_takes(plait_lane_t *lane, size_t length)
{
    if (lane->ops->takes != NULL) {
        /* There may be a key update in front. */
        return lane->ops->takes(
            lane->uct, plait_min(length + 3 * plait_lane_overhead(lane), PLAIT_UCT_MIN_FRAME));
    }
    if (lane->may_hold_chunks) {
        lane->may_hold_chunks = plait_lane_health(lane).backlog > lane->session->records.kept;
    }
    return !lane->may_hold_chunks;
}

/* A ring takes all or nothing. */
static size_t put_bytes(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    size_t most = length;

    if (!plait_lane_is_ring(lane)) {
        return plait_lane_write(lane, &(struct iovec){plait_unconst(data), length}, 1, length);
    }
    uint8_t *room = plait_lane_reserve(lane, length, &most);

    if (room == NULL) {
        return 0;
    }
    memcpy(room, data, length);
    plait_lane_commit(lane, length);
    return length;
}

size_t plait_lane_fill(plait_lane_t *lane, plait_buffer_t *buffer, size_t offset, uint8_t *to,
                       size_t length)
{
    struct iovec iov[FILL_PIECES + 1];
    size_t filled = 0;

    if (lane->ops->fill != NULL && length >= PLAIT_UCT_LEAST_FILL && plait_buffer_is_host(buffer) &&
        buffer->layout != PLAIT_LAYOUT_CODEC) {
        filled = length;
        unsigned count = plait_buffer_pieces(buffer, offset, &filled, iov, FILL_PIECES);

        if (plait_buffer_is_cold(buffer)) {
            iov[count++] = (struct iovec){plait_buffer_next(buffer, offset + filled).iov_base, 0};
        }
        lane->ops->fill(lane->uct, to, iov, count);
    }
    return filled == length
               ? length
               : filled + plait_buffer_read(buffer, offset + filled, to + filled, length - filled);
}

static void write_spill(plait_lane_t *lane)
{
    lane->spill_sent += (uint32_t)put_bytes(lane, lane->spill + lane->spill_sent,
                                            lane->spill_length - lane->spill_sent);
    if (lane->spill_sent == lane->spill_length) {
        free(lane->spill);
        lane->spill = NULL;
    }
}

size_t plait_lane_write_chunk(plait_lane_t *lane, struct iovec *iov, unsigned count, size_t length)
{
    size_t head = (size_t)lane->head_length - lane->head_sent;

    iov[0] = (struct iovec){(uint8_t *)&lane->head + lane->head_sent, head};
    size_t taken = plait_lane_write(lane, iov + (head == 0), count + (head > 0), head + length);

    lane->head_sent += (uint8_t)plait_min(taken, head);
    lane->payload_unsent -= (uint32_t)plait_excess(taken, head);
    return plait_excess(taken, head);
}

static bool is_torn(const plait_lane_t *lane)
{
    return lane->session->records.carrier == lane && lane->session->records.torn;
}

/* Any ACK frame also gives the signal that is due. A stream lane then has to be flushed. */
static PLAIT_APART bool begin_ack(plait_lane_t *lane, unsigned flags, bool needed)
{
    const plait_records_t *records = &lane->session->records;
    plait_frame_t frame = {.length = sizeof frame,
                           .type = PLAIT_FRAME_ACK,
                           .flags = (uint8_t)(flags | (lane->signal & ~PLAIT_SIGNAL_DUE) |
                                              (lane == records->carrier ? PLAIT_ACK_CARRIER : 0)),
                           .aux = (uint16_t)(records->call | lane->call << 8),
                           .seq = lane->excuses,
                           .ack = (uint32_t)records->executed};

    if (!plait_lane_is_ring(lane)) {
        lane->head.frame = frame;
        lane->head_length = sizeof frame;
        lane->head_sent = 0;
    } else if (put_bytes(lane, (const uint8_t *)&frame, sizeof frame) == 0) {
        return false;
    }
    lane->signal = 0;
    lane->unneeded += needed ? 0 : frame.length;
    return true;
}

bool plait_lane_flush(plait_lane_t *lane)
{
    while (!lane->blocked) {
        if (lane->payload_unsent > 0) {
            plait_lane_hooks(lane)->chunk_leaves(lane);
        } else if (lane->head_sent < lane->head_length) {
            plait_lane_write_chunk(lane, &(struct iovec){0}, 0, 0);
        } else if (lane->spill != NULL) {
            write_spill(lane);
        } else if (plait_unlikely(lane->signal != 0) && !is_torn(lane)) {
            begin_ack(lane, 0, false);
        } else {
            return true;
        }
    }
    return false;
}

static bool make_spill(plait_lane_t *lane, size_t length)
{
    lane->spill = malloc(length);
    lane->spill_length = (uint32_t)length;
    lane->spill_sent = 0;
    return lane->spill != NULL;
}

/* Each packet answers the last, so only a peer that does not wait can find one still unsent. */
void plait_lane_send_packet(plait_lane_t *lane, const uint8_t *packet, size_t length)
{
    if (lane->spill != NULL) {
        plait_lane_hooks(lane)->failed(lane, PLAIT_ERR_PROTOCOL,
                                       "it answered a handshake before reading it");
        return;
    }
    size_t taken = lane->blocked ? 0 : put_bytes(lane, packet, length);

    if (taken == length) {
        return;
    }
    if (make_spill(lane, length - taken)) {
        memcpy(lane->spill, packet + taken, length - taken);
    } else {
        plait_lane_hooks(lane)->failed(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
    }
}

static bool send_ack(plait_lane_t *lane, unsigned flags, bool needed)
{
    bool begun = begin_ack(lane, flags, needed);

    plait_lane_flush(lane);
    return begun;
}

bool plait_lane_send_ack(plait_lane_t *lane, bool needed)
{
    return send_ack(lane, 0, needed);
}

bool plait_lane_is_between_frames(const plait_lane_t *lane)
{
    return !lane->blocked && lane->head_sent >= lane->head_length && lane->payload_unsent == 0 &&
           lane->spill == NULL && !is_torn(lane);
}

void plait_lane_signal(plait_lane_t *lane, unsigned flags)
{
    lane->signal |= (uint8_t)(flags | PLAIT_SIGNAL_DUE);
    if (plait_lane_is_between_frames(lane)) {
        plait_lane_flush(lane);
    }
}

void plait_lane_answer(plait_lane_t *lane, uint8_t call, uint16_t excuses)
{
    lane->excuses = excuses;
    lane->call = call;
    plait_lane_signal(lane, PLAIT_ACK_ANSWER);
}

bool plait_lane_sign_off(plait_lane_t *lane, unsigned flags)
{
    return plait_lane_is_between_frames(lane) && send_ack(lane, PLAIT_ACK_LAST | flags, false);
}

void plait_lane_send_chunk(plait_lane_t *lane, const plait_wire_chunk_t *header)
{
    plait_assert(plait_lane_is_between_frames(lane) && !plait_lane_is_ring(lane));
    lane->may_hold_chunks = lane->ops->health != NULL;
    lane->head = *header;
    lane->payload_unsent = header->frame.length - (uint32_t)sizeof *header;
    lane->head_length = sizeof *header;
    lane->head_sent = 0;
    plait_lane_flush(lane);
}

bool plait_lane_recall_chunk(plait_lane_t *lane)
{
    if (lane->head_sent > 0) {
        return false;
    }
    lane->head_length = 0;
    lane->payload_unsent = 0;
    return true;
}

uint8_t *plait_lane_keep_chunk(plait_lane_t *lane)
{
    if (make_spill(lane, lane->payload_unsent)) {
        lane->payload_unsent = 0;
    }
    return lane->spill;
}

uint8_t *plait_lane_keep_records(plait_lane_t *lane, size_t length)
{
    plait_assert(is_torn(lane) && lane->spill == NULL);
    make_spill(lane, length);
    return lane->spill;
}
