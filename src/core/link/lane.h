/* A lane: a component's channel, and the frames that are part-way across it. */
#ifndef PLAIT_CORE_LINK_LANE_H
#define PLAIT_CORE_LINK_LANE_H

#include "core/link/link.h"
#include "core/mem/buffer.h"

typedef enum PLAIT_SMALL plait_lane_state {
    PLAIT_LANE_DIALLING,  /* the peer's kernel has not answered */
    PLAIT_LANE_GREETING,  /* HELLO is sent */
    PLAIT_LANE_ARRIVED,   /* accepted; HELLO is due */
    PLAIT_LANE_REQUESTED, /* the application decides */
    PLAIT_LANE_ANSWERED,  /* ACCEPT is sent */
    PLAIT_LANE_LIVE,
    PLAIT_LANE_CLOSED
} plait_lane_state_t;

struct plait_lane {
    /* Readable. */
    plait_uct_lane_t *uct;
    const plait_uct_ops_t *ops;
    struct plait_tls *tls; /* between the lane's bytes and its channel, or NULL */
    plait_iface_t *iface;
    plait_session_t *session;
    plait_counters_t *counters; /* its slot's, once live */
    uint64_t since;             /* when its state last changed */
    uint32_t payload_due;       /* of the chunk that is arriving */
    uint32_t payload_unsent;    /* of the chunk that is leaving */
    plait_lane_state_t state;
    bool blocked; /* until the component says that it is writable */
    bool heard;   /* the peer has used it, so both ends hold it live */

    /* Private. */
    bool may_hold_chunks; /* chunks may still fill its buffer */
    uint8_t signal;       /* the flags of an ACK frame that it owes, with PLAIT_SIGNAL_DUE */
    uint8_t call;         /* the number of the peer's last call on it */
    uint16_t excuses;     /* what the answer to it has in `seq` */
    uint32_t unneeded;    /* the low half of its bytes that are delivered, or that nobody awaits */

    /* Output that must finish before anything else: `head`, then its chunk's payload or `spill`. */
    uint8_t head_length;
    uint8_t head_sent;
    plait_wire_chunk_t head;
    uint8_t *spill;
    uint32_t spill_length;
    uint32_t spill_sent;

    /* The start of a frame that has come, in a pooled block. */
    uint8_t *partial;
    uint32_t partial_length;
    uint32_t partial_wanted;
};

static inline const plait_link_hooks_t *plait_lane_hooks(const plait_lane_t *lane)
{
    return link_of(lane->iface->worker)->hooks;
}

/* Whether frames are built in the lane's own memory, which keeps them until they are consumed. */
static inline bool plait_lane_is_ring(const plait_lane_t *lane)
{
    return lane->ops->reserve != NULL;
}

static inline bool plait_lane_is_encrypted(const plait_lane_t *lane)
{
    return lane->tls != NULL;
}

/* Whether the lane, which has been live, has a device that moves bulk data by itself. */
static inline bool plait_lane_offloads(const plait_lane_t *lane)
{
    return lane->uct->domain != NULL && plait_component_offloads(lane->iface->component);
}

/* What the peer's kernel or NIC has answered. All zero on a lane that cannot go silent. */
static inline plait_uct_health_t plait_lane_health(const plait_lane_t *lane)
{
    plait_uct_health_t health = {0};

    if (lane->ops->health != NULL) {
        lane->ops->health(lane->uct, &health);
    }
    return health;
}

/* Whether anything that the peer may be waiting for has been written since the mark. */
static inline bool plait_lane_holds_work(const plait_lane_t *lane)
{
    return (uint32_t)lane->counters->bytes_sent != lane->unneeded;
}

/* Its device has been given work, which counts as written only once it is done. */
static inline void plait_lane_mark_working(plait_lane_t *lane)
{
    lane->unneeded = (uint32_t)lane->counters->bytes_sent - 1;
}

static inline void plait_lane_mark_delivered(plait_lane_t *lane)
{
    lane->unneeded = (uint32_t)lane->counters->bytes_sent;
}

/* ---- lane.c ---- */

/* Starts a zeroed lane, closed and with no channel. Cleaning up closes the channel. */
void plait_lane_init(plait_lane_t *lane, plait_iface_t *iface);
void plait_lane_cleanup(plait_lane_t *lane, bool deliver);
void plait_lane_bind(plait_lane_t *lane, plait_uct_lane_t *uct);

/* The one place where a lane's state changes. A closed lane is inert. */
void plait_lane_enter(plait_lane_t *lane, plait_lane_state_t state);

static inline void plait_lane_assign(plait_lane_t *lane, plait_session_t *session)
{
    lane->session = session;
}

static inline void plait_lane_count_in(plait_lane_t *lane, plait_counters_t *counters)
{
    lane->counters = counters;
}

/* The lane owns `tls` from now on. */
static inline void plait_lane_encrypt(plait_lane_t *lane, struct plait_tls *tls)
{
    lane->tls = tls;
}

static inline void plait_lane_mark_heard(plait_lane_t *lane)
{
    lane->heard = true;
}

static inline void plait_lane_set_blocked(plait_lane_t *lane, bool blocked)
{
    lane->blocked = blocked;
}

/* ---- input.c ---- */

/* These return whether the lane takes more. The first is for input that starts a frame. */
bool plait_lane_take_frames(plait_lane_t *lane, const uint8_t *data, size_t length);
bool plait_lane_take(plait_lane_t *lane, const uint8_t *data, size_t length);

static inline bool plait_lane_expects_frame(const plait_lane_t *lane)
{
    return lane->heard && ((uintptr_t)lane->partial | lane->payload_due) == 0;
}

/* What a component delivers. */
static PLAIT_HOT bool plait_lane_deliver(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    lane->counters->bytes_received += length;
    return plait_lane_take(lane, data, length);
}

/* Likewise, from a component that may deliver one frame at a time. */
static PLAIT_HOT bool plait_lane_deliver_frame(plait_lane_t *lane, const uint8_t *data,
                                               size_t length)
{
    lane->counters->bytes_received += length;
    return plait_likely(plait_lane_expects_frame(lane)) ? plait_lane_take_frames(lane, data, length)
                                                        : plait_lane_take(lane, data, length);
}

/* What has come out of a TLS record. */
void plait_lane_deliver_opened(plait_lane_t *lane, plait_bytes_t data);

/* Takes input up to the end of one packet, record or chunk's header, and returns how much. */
size_t plait_lane_take_unit(plait_lane_t *lane, const uint8_t *data, size_t length);

/* So much of the arriving chunk's payload has been stored or dropped. */
static inline void plait_lane_consume(plait_lane_t *lane, size_t length)
{
    plait_assert(length <= lane->payload_due);
    lane->payload_due -= (uint32_t)length;
}

/* ---- output.c ---- */

/* Something is on its way on a live lane, so its silence would mean something. */
void plait_lane_note_traffic(plait_lane_t *lane);

/* Offers `length` bytes to a stream lane, and returns how many it took. */
size_t plait_lane_write(plait_lane_t *lane, const struct iovec *iov, unsigned count, size_t length);

/* Room in a ring lane, or NULL, which leaves it blocked. */
static inline uint8_t *plait_lane_reserve(plait_lane_t *lane, size_t least, size_t *most)
{
    uint8_t *room = lane->ops->reserve(lane->uct, least, most);

    lane->blocked = room == NULL;
    return room;
}

static inline void plait_lane_commit(plait_lane_t *lane, size_t length)
{
    lane->counters->bytes_sent += length;
    lane->ops->commit(lane->uct, length);
}

/* Copies host bytes into the end of a frame that a ring lane has reserved. */
static inline void plait_lane_copy(plait_lane_t *lane, uint8_t *to, const void *from, size_t length)
{
    if (length >= PLAIT_UCT_LEAST_FILL && lane->ops->fill != NULL) {
        lane->ops->fill(lane->uct, to, &(struct iovec){plait_unconst(from), length}, 1);
    } else {
        plait_copy(to, from, length);
    }
}

/* plait_buffer_read(), into the end of a frame that a ring lane has reserved. */
size_t plait_lane_fill(plait_lane_t *lane, plait_buffer_t *buffer, size_t offset, uint8_t *to,
                       size_t length);

/* What a stream lane adds to each write. */
size_t plait_lane_overhead(const plait_lane_t *lane);

/* Whether a stream lane that has little of the records is sure to take `length` more bytes. */
bool plait_lane_takes(plait_lane_t *lane, size_t length);

/* Finishes half-done output. Returns whether the lane can take a new frame. */
bool plait_lane_flush(plait_lane_t *lane);

/* Sends a handshake packet, now or when the lane has room. May fail the lane. */
void plait_lane_send_packet(plait_lane_t *lane, const uint8_t *packet, size_t length);

static inline bool plait_lane_has_unsent_packet(const plait_lane_t *lane)
{
    return lane->spill != NULL;
}

/* These two need a lane that can take a new frame. A chunk also needs a stream lane. */
bool plait_lane_send_ack(plait_lane_t *lane, bool needed);
void plait_lane_send_chunk(plait_lane_t *lane, const plait_wire_chunk_t *header);

/* Sends an ACK frame with these flags on a live lane, as soon as that is between two frames. */
#define PLAIT_SIGNAL_DUE 0x80U
void plait_lane_signal(plait_lane_t *lane, unsigned flags);
void plait_lane_answer(plait_lane_t *lane, uint8_t call, uint16_t excuses);

/* Writes what is left of the chunk's header, for which the first entry of `iov` is kept free, and
 * then the `length` bytes of the other `count`. Returns how many of those it took. */
size_t plait_lane_write_chunk(plait_lane_t *lane, struct iovec *iov, unsigned count, size_t length);

/* Takes the chunk back, unless some of it has left. */
bool plait_lane_recall_chunk(plait_lane_t *lane);

/* Room of the lane's own for the rest of the payload, or NULL. */
uint8_t *plait_lane_keep_chunk(plait_lane_t *lane);

/* Likewise for `length` bytes of records, on a lane that is part-way through the first. */
uint8_t *plait_lane_keep_records(plait_lane_t *lane, size_t length);

/* Whether it has room, and no frame is half written. */
bool plait_lane_is_between_frames(const plait_lane_t *lane);

/* Tells the peer that the lane's closing is no failure, if it can between two frames. */
bool plait_lane_sign_off(plait_lane_t *lane, unsigned flags);

#endif
