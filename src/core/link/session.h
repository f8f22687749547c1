/* A session: the state that two endpoints share, as far as its records go. */
#ifndef PLAIT_CORE_LINK_SESSION_H
#define PLAIT_CORE_LINK_SESSION_H

#include "core/link/lane.h"

#define PLAIT_BLOCK_SIZE ((size_t)36 << 10)

#define PLAIT_FIRST_BLOCK_CAPACITY 72

/* Whole records, back to back. */
typedef struct plait_record_block {
    struct plait_record_block *next;
    void (*give_back)(uint8_t *memory); /* if a lane has lent it */
    uint32_t used;
    uint32_t capacity;
    uint64_t last_seq;
    uint8_t data[];
} plait_record_block_t;

typedef struct plait_records {
    /* Readable. */
    plait_lane_t *carrier; /* the lane that they take now, or NULL */
    plait_lane_t *ring;    /* the carrier, while records can be built straight in it */
    uint64_t numbered;     /* the last record of each sort: */
    uint64_t written;      /* given to a lane, at some time */
    uint64_t acked;        /* executed by the peer */
    uint64_t confirmed;    /* executed by the peer, whose answers to it are executed here */
    uint64_t executed;     /* of the peer's */
    size_t kept;           /* bytes in the blocks */
    size_t unsent;
    bool torn; /* the carrier may be part-way through a record */
    bool ack_due;
    bool awaited; /* see plait_records_await() */
    uint8_t call; /* the number of this end's last call for an answer */

    /* Private. */
    bool in_ring;    /* where the record being built is */
    bool watched;    /* there has been traffic lately, and the hook has been told */
    bool wrote;      /* since plait_records_review() */
    bool ack_needed; /* the peer may be waiting for the one that is due */
    bool pressed;    /* see plait_records_press() */
    bool flooding;   /* the last burst was a long one */
    bool declined;   /* a send with no operation found no room, and nothing was posted since */
    uint8_t floods;  /* bursts that could have been extended */
    uint32_t owed;   /* bytes that the peer keeps for want of an acknowledgement */
    uint64_t asked;  /* a SYNC sent to make room for sends with no operation */

    /* What no ring keeps: sent and unacknowledged before the cursor, unsent from it on. */
    plait_record_block_t *head;
    plait_record_block_t *tail;
    plait_record_block_t *cursor;
    size_t cursor_offset;
    uint64_t burst_round; /* the progress round in which a post last wrote at once */

    /* A block that starts the chain if the first record fits. A peer that falls idle may never
     * acknowledge the last one, which would hold a whole pooled block for each such peer. */
    _Alignas(plait_record_block_t)
        uint8_t first[sizeof(plait_record_block_t) + PLAIT_FIRST_BLOCK_CAPACITY];
} plait_records_t;

typedef enum PLAIT_SMALL plait_session_state {
    PLAIT_SESSION_REQUESTED,  /* the listener's application decides */
    PLAIT_SESSION_CONNECTING, /* no handshake has finished */
    PLAIT_SESSION_JOINED,
    PLAIT_SESSION_ENDED
} plait_session_state_t;

/* This side's direction. */
typedef enum PLAIT_SMALL plait_sending {
    PLAIT_SENDING_OPEN,
    PLAIT_SENDING_DRAINING, /* closed to posts; the goodbye waits for pending operations */
    PLAIT_SENDING_SHUT,
    PLAIT_SENDING_ABANDONED /* nothing more is executed here, either */
} plait_sending_t;

struct plait_session {
    /* Readable. */
    plait_worker_t *worker;
    plait_ep_t *ep;
    plait_session_state_t state;
    plait_sending_t sending;
    bool peer_closed;      /* its direction */
    plait_status_t status; /* why it ended, or is about to */
    plait_stat_row_t *row;
    uint64_t salt; /* keeps its ids apart from other sessions' in the worker's tables */
    plait_records_t records;

    /* Private. */
    plait_list_t awake_link;
};

/* Starts a zeroed session. */
void plait_session_init(plait_session_t *session, plait_worker_t *worker, plait_ep_t *ep,
                        plait_stat_row_t *row);

/* The one place where a session's state changes. It only goes forward. `status` is why it ends. */
void plait_session_enter(plait_session_t *session, plait_session_state_t state,
                         plait_status_t status);

static inline void plait_session_set_sending(plait_session_t *session, plait_sending_t sending)
{
    session->sending = sending;
}

static inline void plait_session_mark_peer_closed(plait_session_t *session)
{
    session->peer_closed = true;
}

/* Stops the session numbering records, and has the next progress call end it, so that the caller's
 * operations stay valid. */
void plait_session_out_of_memory(plait_session_t *session);

/* The key of an exchange in the worker's tables. */
static inline uint64_t plait_session_key(const plait_session_t *session, uint64_t id)
{
    return id ^ session->salt;
}

/* Has the next progress call serve the session. */
static inline void plait_session_wake(plait_session_t *session)
{
    if (plait_list_empty(&session->awake_link) && session->state != PLAIT_SESSION_ENDED) {
        plait_list_append(&link_of(session->worker)->awake, &session->awake_link);
        plait_worker_needs_progress(session->worker);
    }
}

static inline bool plait_sessions_are_awake(const plait_worker_t *worker)
{
    return !plait_list_empty(&link_of(worker)->awake);
}

/* Serves those that are awake, and returns the work done. A session that wakes itself again waits
 * for the next round, so that input is not starved. */
static PLAIT_HOT unsigned plait_sessions_serve(plait_worker_t *worker,
                                               unsigned (*serve)(plait_session_t *session))
{
    plait_list_t *awake = &link_of(worker)->awake;
    plait_list_t marker;
    unsigned work = 0;

    plait_list_append(awake, &marker);
    for (plait_list_t *link; (link = plait_list_pop(awake)) != &marker;) {
        work += 1 + serve(plait_container_of(link, plait_session_t, awake_link));
    }
    return work;
}

#endif
