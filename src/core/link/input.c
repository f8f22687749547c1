/* Cutting a lane's bytes into packets and frames. */
#include "base/minmax.h"
#include "core/link/records.h"

static void violate(const plait_lane_t *lane, const char *reason)
{
    plait_lane_hooks(lane)->violated(lane->session, reason);
}

static void begin_chunk(plait_lane_t *lane, const plait_wire_chunk_t *header, size_t length)
{
    lane->payload_due = (uint32_t)length;
    if (length > 0 && !plait_lane_hooks(lane)->chunk_begins(lane, header->id, header->offset)) {
        violate(lane, "it sent a chunk that nothing asked for");
    }
}

/* A header is copied before it is checked, since a ring's writer could change it. */
static inline plait_frame_t read_header(const uint8_t *data)
{
    plait_frame_t frame = *(const plait_frame_t *)data;

    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return frame;
}

static inline bool is_record_sized(const plait_frame_t *frame)
{
    return frame->type != PLAIT_FRAME_CHUNK && frame->length >= sizeof *frame &&
           frame->length <= PLAIT_MAX_RECORD;
}

static PLAIT_HOT void execute(plait_lane_t *lane, plait_frame_t frame, const uint8_t *data)
{
    plait_records_execute(lane, frame,
                          (plait_bytes_t){data + sizeof frame, frame.length - sizeof frame});
}

/* This and take_unit() take one if all of it is there. They return its length as far as that is
 * known, so more than `length` if they took nothing. */
static size_t take_frame(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    plait_frame_t frame;

    if (length < sizeof frame) {
        return sizeof frame;
    }
    frame = read_header(data);
    if (frame.type == PLAIT_FRAME_CHUNK && frame.length >= sizeof(plait_wire_chunk_t)) {
        if (length >= sizeof(plait_wire_chunk_t)) {
            begin_chunk(lane, (const plait_wire_chunk_t *)data,
                        frame.length - sizeof(plait_wire_chunk_t));
        }
        return sizeof(plait_wire_chunk_t);
    }
    if (!is_record_sized(&frame)) {
        violate(lane, "it sent a frame of an impossible length");
        return length;
    }
    if (frame.length <= length) {
        execute(lane, frame, data);
    }
    return frame.length;
}

static size_t take_unit(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    if (lane->state != PLAIT_LANE_LIVE) {
        return plait_lane_hooks(lane)->packet(lane, data, length);
    }
    if (!lane->heard) {
        lane->heard = true;
        plait_lane_hooks(lane)->heard(lane);
    }
    return take_frame(lane, data, length);
}

/* Gathers a unit that came in pieces. Returns the bytes used. */
static size_t gather(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    plait_pool_t *pool = &link_of(lane->iface->worker)->block_pool;

    if (lane->partial == NULL) {
        lane->partial = plait_pool_get(pool);
        lane->partial_length = 0;
        if (lane->partial == NULL) {
            plait_lane_hooks(lane)->failed(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
            return length;
        }
    }
    length = plait_min(length, lane->partial_wanted - lane->partial_length);
    memcpy(lane->partial + lane->partial_length, data, length);
    lane->partial_length += (uint32_t)length;
    if (lane->partial_length == lane->partial_wanted) {
        lane->partial_wanted = (uint32_t)take_unit(lane, lane->partial, lane->partial_length);
        if (lane->partial_wanted <= lane->partial_length) {
            plait_pool_put(pool, lane->partial);
            lane->partial = NULL;
        }
    }
    return length;
}

size_t plait_lane_take_unit(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    if (lane->partial == NULL) {
        size_t wanted = take_unit(lane, data, length);

        if (wanted <= length) {
            return wanted;
        }
        lane->partial_wanted = (uint32_t)wanted;
    }
    return gather(lane, data, length);
}

static PLAIT_APART void take_anything(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    while (length > 0 && lane->state != PLAIT_LANE_CLOSED) {
        size_t used = lane->payload_due > 0 ? plait_lane_hooks(lane)->chunk_arrives(
                                                  lane, data, plait_min(length, lane->payload_due))
                                            : plait_lane_take_unit(lane, data, length);

        data += used;
        length -= used;
    }
}

/* A run of whole records is the common case. */
PLAIT_APART bool plait_lane_take(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    plait_frame_t frame;

    if (plait_likely(plait_lane_expects_frame(lane))) {
        while (lane->state == PLAIT_LANE_LIVE && length >= sizeof frame) {
            frame = read_header(data);
            if (!is_record_sized(&frame) || frame.length > length) {
                break;
            }
            execute(lane, frame, data);
            data += frame.length;
            length -= frame.length;
        }
    }
    if (length > 0) {
        take_anything(lane, data, length);
    }
    return lane->state != PLAIT_LANE_CLOSED;
}

/* A ring gives one frame at a time, which needs no loop. */
PLAIT_APART bool plait_lane_take_frames(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    if (plait_unlikely(length < sizeof(plait_frame_t) || lane->state != PLAIT_LANE_LIVE)) {
        return plait_lane_take(lane, data, length);
    }
    plait_frame_t frame = read_header(data);

    if (plait_unlikely(frame.length != length || !is_record_sized(&frame))) {
        return plait_lane_take(lane, data, length);
    }
    execute(lane, frame, data);
    return lane->state != PLAIT_LANE_CLOSED;
}

void plait_lane_deliver_opened(plait_lane_t *lane, plait_bytes_t data)
{
    lane->iface->encrypted_bytes += lane->state == PLAIT_LANE_LIVE ? data.length : 0;
    plait_lane_deliver(lane, data.data, data.length);
}
