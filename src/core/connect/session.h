/* connect/: getting lanes for a session, keeping them, and deciding that its peer is gone.
 *
 * It owns endpoints and peers, offers and configurations, listeners, handshakes, and the slots in
 * which a session's lanes live. It gives link/ the lane to carry records, and another when that one
 * fails. It knows of no operation, and reports through the hooks below.
 *
 * This header and endpoint.h are what higher layers use. */
#ifndef PLAIT_CORE_CONNECT_SESSION_H
#define PLAIT_CORE_CONNECT_SESSION_H

#include "core/connect/endpoint.h"
#include "core/connect/map.h"
#include "core/connect/price.h"
#include "core/connect/roster.h"
#include "core/link/records.h"

typedef struct plait_connect_hooks {
    size_t session_size; /* with the parts of all layers */
    size_t lane_size;

    /* A session's life. It is reviewed now and then while it has traffic, and once more after. */
    void (*session_made)(plait_session_t *session);
    void (*session_reviewed)(plait_session_t *session, bool has_traffic);
    void (*session_ended)(plait_session_t *session); /* its lanes are closed by then */
    void (*session_freed)(plait_session_t *session);
    /* The peer's session has ended in good order, and its last record is here. */
    void (*peer_ended)(plait_session_t *session);
    /* Whether an ended session has something left for the endpoint that would pair with it. */
    bool (*has_unread)(const plait_session_t *session);

    /* A lane gets no more work. False if it keeps some that an operation waits for. */
    bool (*lane_doubted)(plait_lane_t *lane);
    /* A live lane closes, and must touch no buffer from now on. */
    void (*lane_closing)(plait_lane_t *lane, bool deliver);
    /* Its session goes on, and has numbered the record that tells the peer. */
    void (*lane_dropped)(plait_lane_t *lane);
    void (*lane_freed)(plait_lane_t *lane);
    /* What the peer had put on a lane may be lost, so this end asks for it again. */
    void (*ask_again)(plait_session_t *session);
    /* The peer's next records do so, and replace all that it has asked for until now. */
    void (*peer_asks_again)(plait_session_t *session);
    /* Each slot has a new number, or PLAIT_SLOT_NONE. */
    void (*renumbered)(plait_session_t *session, const uint8_t *numbers);
} plait_connect_hooks_t;

typedef struct plait_connect_worker {
    plait_link_worker_t below;

    const plait_connect_hooks_t *hooks;
    plait_secret_t secret;
    plait_address_t *address;
    plait_bytes_t offer; /* within the address */
    plait_ep_config_t self_config;
    struct plait_hotplug *hotplug;

    plait_list_t eps;
    plait_multimap_t eps_by_ordinal;
    plait_list_t sessions;
    plait_list_t peers; /* those with no endpoint, oldest first */
    unsigned idle_peer_count;
    plait_multimap_t peers_by_id;
    plait_roster_t roster;
    plait_list_t configs;
    struct plait_outages *outages; /* NULL until a lane fails */

    plait_list_t listeners;
    plait_list_t requests;
    unsigned request_count;
    plait_list_t strangers; /* accepted lanes that have not said HELLO */
    unsigned stranger_count;
    struct plait_secure *secure; /* NULL until a lane is encrypted */
    uint64_t looks_booked;       /* until when quick looks have had their share of the time */

    /* What is freed once no component is on the stack. */
    bool needs_reap;
    plait_list_t closed_lanes;
    plait_session_t *ended_sessions;
    plait_list_t unused_listeners;
} plait_connect_worker_t;

/* One lane of the configuration. */
typedef struct plait_slot {
    plait_lane_t *lane;
    uint64_t incarnation;  /* the highest that has been live or reported down */
    plait_stat_row_t *row; /* has its counters; NULL until it is first used */
} plait_slot_t;

/* What a session waits for, to make up its mind about a lane. See doubt.c. */
typedef struct plait_doubts {
    bool calling; /* the peer has yet to answer */
    bool awaits_echo;
    bool holds_chunks; /* which would queue in front of those that have to be sent again */
} plait_doubts_t;

/* How far a lane is on the way to being doubted. */
typedef enum PLAIT_SMALL plait_quiet {
    PLAIT_QUIET_NOT,
    PLAIT_QUIET_STUCK, /* it holds work, and has delivered none since `quiet_since` */
    PLAIT_QUIET_DUE,   /* for long enough to call the peer */
    PLAIT_QUIET_CALLED,
    PLAIT_QUIET_ANSWERED, /* at `quiet_since` */
    PLAIT_QUIET_SILENT,   /* even so */
    PLAIT_QUIET_LATE,     /* silent for so long that no answer is needed */
    PLAIT_QUIET_DOUBTED   /* it gets no work. No session doubts all its lanes */
} plait_quiet_t;

typedef struct plait_connect_session {
    plait_session_t session;

    /* Readable. */
    plait_lane_map_t live;
    plait_lane_map_t bulk;       /* the trusted lanes of the best transport that has any */
    plait_lane_map_t rails;      /* that transport's slots that have devices of their own */
    plait_lane_map_t offloading; /* the live lanes whose devices move bulk data by themselves */

    /* Private. */
    plait_lane_map_t suspect;
    plait_lane_map_t wanted; /* for being nearest to some memory, at either end */
    plait_slot_t *slots;
    uint8_t peer_carrier; /* the slot, as it last said, or PLAIT_SLOT_NONE */
    bool bulky;           /* it has moved bulk data, so more lanes are worth having */
    bool answered;        /* an ACCEPT has left, so the peer may count on this session */
    bool peer_ended;      /* its session has, so its lanes are about to close */
    bool owes_offer;      /* the peer has yet to hear of a change */
    plait_doubts_t doubts;

    uint64_t token;
    uint64_t peer_token;
    plait_secret_t secret; /* what a rejoining lane must prove */
    plait_secret_t peer_secret;
    uint64_t incarnation; /* the highest seen or dialled */
    plait_list_t joining; /* lanes in their handshakes */
    struct plait_paths *paths;
    struct plait_cm_end *cm; /* NULL unless made through a listener */
    union {
        plait_timer_t timer; /* until it ends */
        struct {
            char *reason;
            plait_call_t error_call;
            plait_session_t *next_ended;
        };
    };
    plait_list_t link;
} plait_connect_session_t;

typedef struct plait_connect_lane {
    plait_lane_t lane;

    /* Readable. */
    uint64_t incarnation; /* once it has been live */
    unsigned slot;

    /* Private. */
    uint32_t chunk_at; /* the low half of the bytes that its slot had sent when `chunked` was set */
    bool chunked;      /* it holds a chunk that nothing is known to have come of */
    bool deliver_on_close;
    bool anchored; /* some work could not leave it when it was last doubted */
    plait_quiet_t quiet;
    uint32_t received; /* the low half of its slot's bytes, at the last call */
    uint64_t quiet_since;
    uint64_t silent_since; /* zero unless an answer is overdue */
    uint32_t delivered;    /* the low half */
    plait_price_t price;
    plait_list_t link;       /* in the worker's strangers or closed lanes, or a session's joining */
    struct plait_path *path; /* that it was dialled over */
    plait_listener_t *listener;
    struct plait_handshake *handshake; /* NULL once it has been live */
} plait_connect_lane_t;

#define connect_of(handle)                                                                         \
    _Generic(*(handle), PLAIT_PART(handle, plait_worker_t, plait_connect_worker_t),                \
             PLAIT_PART(handle, plait_session_t, plait_connect_session_t),                         \
             PLAIT_PART(handle, plait_lane_t, plait_connect_lane_t))

/* ---- setup.c: this layer's part of a worker ---- */

void plait_connect_init(plait_worker_t *worker, const plait_connect_hooks_t *hooks);

/* Makes the worker's address, once its components are open. Sets the last error. */
plait_status_t plait_connect_start(plait_worker_t *worker);

/* Turns away all that is still connecting. The sessions have ended. */
void plait_connect_stop(plait_worker_t *worker);

/* Frees the endpoints and all else, before the components are closed. */
void plait_connect_cleanup(plait_worker_t *worker);

/* The address, which now lives as long as the worker. */
plait_bytes_t plait_connect_lend_address(plait_worker_t *worker);

/* What the lanes of one transport have carried. */
plait_counters_t plait_connect_count(const plait_iface_t *iface);
void plait_connect_check(const plait_session_t *session);

/* ---- Sessions ---- */

/* The worker's session after `after`, or its first. NULL after the last. */
static inline plait_session_t *plait_session_next(const plait_worker_t *worker,
                                                  const plait_session_t *after)
{
    plait_list_t *all = &connect_of(worker)->sessions;
    plait_list_t *link = after != NULL ? connect_of(after)->link.next : all->next;

    return link != all ? &plait_container_of(link, plait_connect_session_t, link)->session : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that it declares */
#define plait_sessions_for_each(session, worker)                                                   \
    for (plait_session_t *session = NULL;                                                          \
         ((session) = plait_session_next(worker, session)) != NULL;)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether the peer may count on the session. */
static inline bool plait_session_is_known(const plait_session_t *session)
{
    return session->state == PLAIT_SESSION_JOINED || connect_of(session)->answered;
}

/* end.c: ends the session and all its operations, once. Needs no memory. */
void plait_session_end(plait_session_t *session, plait_status_t status, const char *format, ...)
    PLAIT_PRINTF(3, 4);

/* Frees what was closed. No component may be on the stack. */
void plait_connect_reap(plait_worker_t *worker);

static inline bool plait_connect_needs_reap(const plait_worker_t *worker)
{
    return connect_of(worker)->needs_reap;
}

/* Why an ended session ended. */
static inline const char *plait_session_reason(const plait_session_t *session)
{
    return session->state == PLAIT_SESSION_ENDED && connect_of(session)->reason != NULL
               ? connect_of(session)->reason
               : plait_status_string(session->status);
}

/* Has the session's lanes and paths looked at in the next progress call. */
static inline void plait_supervise_soon(plait_session_t *session)
{
    if (session->state != PLAIT_SESSION_ENDED) {
        plait_worker_poll_soon(session->worker);
        plait_worker_timer(session->worker, &connect_of(session)->timer, session->worker->now);
    }
}

/* peer_rows.c: brings the rows of a session and its lanes up to date. The flags say whether it has
 * bulk data to send, and whether it waits for some. */
void plait_session_show(plait_session_t *session, bool sending, bool receiving);

/* ---- Lanes ---- */

/* The same lanes, once each slot has a new number or PLAIT_SLOT_NONE. */
static inline plait_lane_map_t plait_lane_map_renumber(plait_lane_map_t set, const uint8_t *numbers)
{
    plait_lane_map_t result = 0;

    plait_lane_map_for_each (slot, set) {
        result |= numbers[slot] != PLAIT_SLOT_NONE ? plait_lane_bit(numbers[slot]) : 0;
    }
    return result;
}

/* The lane in a live slot. */
static inline plait_lane_t *plait_session_lane(const plait_session_t *session, unsigned slot)
{
    return connect_of(session)->slots[slot].lane;
}

static inline plait_lane_map_t plait_session_healthy(const plait_session_t *session)
{
    return connect_of(session)->live & ~connect_of(session)->suspect;
}

static inline bool plait_lane_is_doubted(const plait_lane_t *lane)
{
    return connect_of(lane)->quiet == PLAIT_QUIET_DOUBTED;
}

/* The lanes that work may take. There are some as long as any is live. */
static inline plait_lane_map_t plait_session_trusted(const plait_session_t *session)
{
    plait_lane_map_t trusted = 0;

    plait_lane_map_for_each (slot, connect_of(session)->live) {
        trusted |=
            plait_lane_is_doubted(plait_session_lane(session, slot)) ? 0 : plait_lane_bit(slot);
    }
    return trusted;
}

/* Those on which a device may be given work. */
static inline plait_lane_map_t plait_session_work_lanes(const plait_session_t *session)
{
    plait_lane_map_t offloading = connect_of(session)->offloading;

    return offloading != 0 ? offloading & plait_session_trusted(session) : 0;
}

/* The lanes that chunks may take now. */
static inline plait_lane_map_t plait_session_bulk_lanes(const plait_session_t *session)
{
    return connect_of(session)->doubts.holds_chunks ? 0 : connect_of(session)->bulk;
}

/* The one that the records should take, or NULL. */
static inline plait_lane_t *plait_session_best_lane(const plait_session_t *session)
{
    unsigned slot = plait_lane_map_next(plait_session_trusted(session), 0);

    return slot < PLAIT_MAX_LANES ? plait_session_lane(session, slot) : NULL;
}

/* The live lanes that the application is told are silent. */
static inline plait_lane_map_t plait_session_silent(const plait_session_t *session)
{
    return connect_of(session)->suspect |
           (connect_of(session)->live & ~plait_session_trusted(session));
}

static inline plait_lane_t *plait_lane_at(plait_list_t *link)
{
    return &plait_container_of(link, plait_connect_lane_t, link)->lane;
}

/* Whether the peer is known to have closed a lane that is still in its handshake. */
static inline bool plait_session_is_turned_away(const plait_session_t *session)
{
    const plait_list_t *joining = &connect_of(session)->joining;

    for (plait_list_t *link = joining->next; link != joining; link = link->next) {
        const plait_uct_lane_t *uct = plait_lane_at(link)->uct;

        if (uct != NULL && uct->peer_closed != NULL &&
            __atomic_load_n(uct->peer_closed, __ATOMIC_ACQUIRE) != 0) {
            return true;
        }
    }
    return false;
}

/* A chunk is about to leave on a stream lane. See stall.c. */
static inline void plait_lane_note_chunk(plait_lane_t *lane)
{
    if (!connect_of(lane)->chunked) {
        connect_of(lane)->chunked = true;
        connect_of(lane)->chunk_at = (uint32_t)lane->counters->bytes_sent;
    }
}

/* failover.c */

/* Closes a live lane and moves its work. PLAIT_OK means that it is no longer needed. */
void plait_lane_drop(plait_lane_t *lane, plait_status_t why, const char *reason);

/* The counters of the slot whose lane has, or had, these low bits of an incarnation. Or NULL. */
plait_counters_t *plait_lane_counters_of(plait_session_t *session, uint16_t incarnation);

/* rails.c */

/* The session has moved bulk data, so it opens more lanes. */
void plait_rails_want_more(plait_session_t *session);

/* Opens enough of these slots to use each of their devices once, even beyond PLAIT_MAX_LANES. May
 * number a record. */
void plait_rails_want(plait_session_t *session, plait_lane_map_t wish);

/* The rails whose dials have failed, and those that do not share a device with one of them. */
plait_lane_map_t plait_rails_failed(const plait_session_t *session);
plait_lane_map_t plait_rails_working(const plait_session_t *session, plait_lane_map_t failed);

/* If every path of this transport keeps failing: why, and to which of the peer's devices. */
const char *plait_rails_obstacle(const plait_session_t *session, const plait_iface_t *iface,
                                 plait_uct_device_t *remote);

/* The generations of the two offers in brief, for a record with a set of slots: as this end writes
 * them, and as the peer does if it has the same configuration. */
static inline uint16_t plait_change_stamp(const plait_session_t *session)
{
    const plait_peer_t *peer = session->ep->peer;

    return (uint16_t)((uint8_t)peer->own_generation | (uint8_t)peer->generation << 8);
}

static inline bool plait_change_is_current(const plait_session_t *session, uint16_t stamp)
{
    return __builtin_bswap16(stamp) == plait_change_stamp(session);
}

#endif
