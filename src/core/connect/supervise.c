/* Watching a session's lanes, dialling the ones it lacks, and deciding that its peer is gone.
 *
 * One function looks at everything and acts on what it sees, so no event has to be remembered. */
#include "base/minmax.h"
#include "core/connect/connect.h"

#define LOST_NS (100 * PLAIT_MS) /* between looks at a session with no healthy lane */
#define STAGGER_NS (20 * PLAIT_MS)
#define DIAL_NS (250 * PLAIT_MS)  /* for a first dial to connect; it doubles twice */
#define HANDSHAKE_NS PLAIT_SECOND /* of silence, or of deference to the peer's dial */
#define MAX_ANSWERING 4           /* dials that wait for a busy peer */

/* What one look has found. */
typedef struct look {
    plait_session_t *session;
    uint64_t now;
    uint64_t next; /* when to look again */
    unsigned dialling;
    unsigned answering; /* dials that have reached a kernel */
    bool heard;         /* one of which has taken all that it was sent */
    bool answering_locally;
    bool inbound;               /* the peer's dial is under way */
    plait_lane_map_t deferring; /* the slots that it has just dialled */
    bool defers;
} look_t;

static void look_again(look_t *look, uint64_t when)
{
    look->next = plait_min(look->next, when);
}

/* Whether the time has come. If not, the session is looked at again when it has. */
static bool is_due(look_t *look, uint64_t when)
{
    if (when > look->now) {
        look_again(look, when);
    }
    return when <= look->now;
}

/* For how long an answer has been overdue, less the time that one may take. */
static uint64_t overdue(look_t *look, plait_lane_t *lane)
{
    const plait_settings_t *settings = look->session->worker->settings;
    plait_uct_health_t health = {0};

    if (lane->ops->health == NULL) {
        return 0;
    }
    lane->ops->health(lane->uct, &health);
    plait_stall_observe(lane, &health);
    bool moved = (uint32_t)health.delivered != connect_of(lane)->delivered;

    if (!health.waiting || moved || connect_of(lane)->silent_since == 0) {
        connect_of(lane)->silent_since = health.waiting ? look->now : 0;
    }
    connect_of(lane)->delivered = (uint32_t)health.delivered;
    if (lane->state == PLAIT_LANE_LIVE) {
        look_again(look, plait_doubt_observe(lane, &health, moved, look->now));
    }
    look_again(look, look->now + (health.waiting
                                      ? PLAIT_WATCH_NS
                                      : plait_min(PLAIT_SECOND, settings->peer_timeout_ns / 4)));
    return health.waiting ? plait_excess(look->now - connect_of(lane)->silent_since,
                                         plait_stall_patience(lane, &health))
                          : 0;
}

static void check_live(look_t *look)
{
    plait_session_t *session = look->session;
    plait_lane_map_t suspected = connect_of(session)->suspect;

    connect_of(session)->suspect = 0;
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        if (overdue(look, connect_of(session)->slots[slot].lane) > 0) {
            connect_of(session)->suspect |= plait_lane_bit(slot);
        } else if (plait_lane_map_has(suspected, slot)) {
            plait_outage_end(connect_of(session)->slots[slot].lane);
        }
    }
    /* Moving is safe, but the last lane may be the only way to a peer behind NAT. */
    plait_lane_map_for_each (slot, connect_of(session)->suspect) {
        if (connect_of(session)->live != plait_lane_bit(slot)) {
            plait_lane_drop(connect_of(session)->slots[slot].lane, PLAIT_ERR_TIMED_OUT,
                            "it has gone silent");
        } else if (!plait_lane_map_has(suspected, slot)) {
            plait_outage_suspect(connect_of(session)->slots[slot].lane);
        }
    }
    plait_doubts_settle(session);
}

/* A busy peer is waited for however long it takes, and nothing tells it from another program. Ranks
 * that compute before their first progress call are common, and a worker's port is seldom wrong. */
static void tell_of_silence(plait_session_t *session)
{
    bool client = session->ep->origin == PLAIT_EP_CLIENT;
    char name[PLAIT_EP_NAME_SIZE];

    if (session->state != PLAIT_SESSION_CONNECTING || connect_of(session)->paths->unanswered) {
        return;
    }
    connect_of(session)->paths->unanswered = true;
    plait_log(&session->worker->settings->log, client ? PLAIT_UCT_LOG_WARN : PLAIT_UCT_LOG_INFO,
              "%s has accepted the connection and said nothing for PLAIT_PEER_TIMEOUT; it is busy, "
              "or is not Plait: check the address and the port",
              plait_ep_name(session->ep, name));
}

static void check_handshake(look_t *look, plait_lane_t *lane)
{
    if (lane->state == PLAIT_LANE_DIALLING) {
        if (is_due(look,
                   lane->since + (DIAL_NS << plait_min(connect_of(lane)->path->failures, 2)))) {
            plait_lane_fail(lane, PLAIT_ERR_TIMED_OUT, "no answer");
        } else {
            look->dialling++;
        }
        return;
    }
    uint64_t late = overdue(look, lane);
    uint64_t timeout = look->session->worker->settings->peer_timeout_ns;

    /* A proxy does not keep up a connection for the dead this long, so the last outage is over. */
    if (connect_of(lane)->silent_since == 0 && is_due(look, plait_sum(lane->since, timeout))) {
        connect_of(look->session)->paths->silence = 0;
        connect_of(look->session)->paths->last_chance = false;
        if (connect_of(lane)->path != NULL) {
            plait_stall_clear(connect_of(look->session)->paths);
            tell_of_silence(look->session);
        }
    }
    if (late > HANDSHAKE_NS) {
        plait_lane_fail(lane, PLAIT_ERR_TIMED_OUT, PLAIT_STUCK_HANDSHAKE);
    } else if (connect_of(lane)->path != NULL && lane->uct->domain != NULL &&
               connect_of(lane)->silent_since != 0) {
        look->dialling++; /* the peer's kernel has answered, which says nothing about its NIC */
    } else if (late == 0 && connect_of(lane)->path != NULL) {
        look->answering++;
        look->heard |=
            connect_of(lane)->silent_since == 0 || connect_of(look->session)->paths->last_chance;
        look->answering_locally |= lane->iface->component->local;
    } else if (late == 0) {
        look->inbound = true;
        if (!is_due(look, lane->since + HANDSHAKE_NS)) {
            look->defers = true;
            look->deferring |= connect_of(lane)->slot < PLAIT_MAX_LANES
                                   ? plait_lane_bit(connect_of(lane)->slot)
                                   : 0;
        }
    }
}

/* ---- With no healthy lane ---- */

/* In a stall the paths take turns, since the best may be the one that loses large packets. */
static bool comes_first(const plait_paths_t *paths, const plait_path_t *a, const plait_path_t *b)
{
    return a->next_try != b->next_try ? a->next_try < b->next_try
                                      : paths->stall.strikes > 0 && a->tried_at < b->tried_at;
}

/* Starts the dial that has waited longest, a little after the one before. */
static void race(look_t *look)
{
    plait_paths_t *paths = connect_of(look->session)->paths;
    plait_path_t *next = NULL;

    if (look->defers || look->answering_locally || look->answering >= MAX_ANSWERING ||
        look->session->state == PLAIT_SESSION_REQUESTED) {
        return;
    }
    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];

        if (path->dial == NULL && (next == NULL || comes_first(paths, path, next))) {
            next = path;
        }
    }
    if (next != NULL && is_due(look, next->next_try) &&
        (look->dialling + look->answering == 0 || is_due(look, paths->next_launch))) {
        plait_path_dial(look->session, next, look->now);
        /* A local transport answers at once or fails at once. */
        paths->next_launch =
            look->now +
            (next->iface != NULL && next->iface->component->local ? DIAL_NS : STAGGER_NS);
        look_again(look, next->dial != NULL ? paths->next_launch : look->now);
    }
}

/* The deadline may fall between two dials, so every path gets one more. */
static void give_last_chance(look_t *look)
{
    plait_paths_t *paths = connect_of(look->session)->paths;

    paths->last_chance = true;
    /* The addresses of a client that nobody has accepted are only its own word. */
    for (unsigned i = 0; i < paths->count && look->session->state != PLAIT_SESSION_REQUESTED; i++) {
        plait_path_t *path = &paths->items[i];

        if (path->dial != NULL) {
            plait_path_note_dial(path, look->now);
            plait_lane_close(path->dial, false);
        }
        plait_path_dial(look->session, path, look->now);
    }
}

/* A kernel that answers stops the clock but does not reset it, since a proxy answers for the dead.
 * Time by which this look is late was this worker's own absence, and does not count. */
static void seek(look_t *look)
{
    plait_session_t *session = look->session;
    plait_paths_t *paths = connect_of(session)->paths;
    uint64_t timeout = session->worker->settings->peer_timeout_ns;
    plait_status_t status = connect_of(session)->live == 0 && !look->inbound
                                ? plait_paths_judge(session, look->now)
                                : PLAIT_OK;
    bool unanswered = !look->heard && !look->inbound;

    plait_stall_skip_absence(session, look->now);
    if (unanswered && paths->due_at != 0) {
        paths->silence += plait_min(look->now, paths->due_at + PLAIT_WATCH_NS) - paths->checked_at;
    }
    if (status == PLAIT_OK && unanswered && paths->last_chance &&
        paths->silence >= plait_sum(timeout, DIAL_NS)) {
        status = PLAIT_ERR_TIMED_OUT;
    }
    if (status != PLAIT_OK) {
        plait_paths_give_up(session, status);
        return;
    }
    if (paths->silence >= timeout && !paths->last_chance) {
        paths->silence = timeout;
        give_last_chance(look);
    } else {
        race(look);
    }
    look_again(look, look->now + LOST_NS);
    paths->checked_at = look->now;
    paths->due_at = look->next;
}

/* ---- With a healthy lane ---- */

/* The better lanes that make a slot needless. */
typedef struct cover {
    unsigned lanes;
    bool local;
    const char *transport; /* of the last of them */
} cover_t;

/* A cross lane shares its devices with others, so it stands in for none. */
static void add_cover(cover_t *cover, const plait_lane_config_t *config)
{
    if ((config->roles & PLAIT_LANE_CROSS) != 0) {
        return;
    }
    cover->lanes++;
    cover->local |= (config->roles & PLAIT_LANE_LOCAL) != 0;
    cover->transport = config->transport;
}

static bool is_covered(const cover_t *cover, const plait_lane_config_t *config, unsigned enough)
{
    return cover->local || cover->lanes >= enough ||
           ((config->roles & PLAIT_LANE_ROUTED) != 0 &&
            strcmp(cover->transport, config->transport) == 0);
}

/* Dials one of a slot's paths, or stops dialling them. Returns whether it is likely to work. */
static bool pursue(look_t *look, unsigned slot, bool wanted)
{
    plait_paths_t *paths = connect_of(look->session)->paths;
    plait_path_t *next = NULL;

    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];

        if (path->slot != slot || (path == paths->probe && !wanted)) {
            continue;
        }
        if (path->dial != NULL && !wanted) {
            plait_lane_close(path->dial, false);
        } else if (path->dial != NULL) {
            return path->failures == 0;
        } else if (next == NULL || path->next_try < next->next_try) {
            next = path;
        }
    }
    if (!wanted || next == NULL) {
        return false;
    }
    if (!plait_lane_map_has(look->deferring, slot) && is_due(look, next->next_try)) {
        plait_path_dial(look->session, next, look->now);
        look_again(look, look->now + DIAL_NS);
    }
    return next->failures == 0;
}

/* One that closes inside a frame looks broken to the peer. But a lane that never gets to the end of
 * one must not keep the records from a better lane for long. */
static void retire(look_t *look, plait_lane_t *lane)
{
    const plait_session_t *session = look->session;
    const plait_lane_t *best = plait_session_best_lane(session);

    if (plait_lane_is_between_frames(lane) || look->now >= best->since + HANDSHAKE_NS) {
        plait_lane_drop(lane, PLAIT_OK, "a better lane has taken over");
    } else {
        look_again(look, look->now + PLAIT_WATCH_NS);
    }
}

/* A lane is retired only for ones that the peer holds too, and once the peer's records have left
 * it: a send that is done must not need a replay. */
static void tend(look_t *look)
{
    plait_session_t *session = look->session;
    const plait_ep_config_t *config = session->ep->config;
    unsigned wanted = connect_of(session)->bulky || config->max_lanes < 2 ? config->max_lanes : 2;
    plait_lane_map_t lost = plait_outages_of(session);
    cover_t proven = {.transport = ""};
    cover_t expected = proven;

    for (unsigned slot = 0; slot < config->lane_count; slot++) {
        const plait_lane_config_t *role = &config->lanes[slot];
        plait_lane_t *lane = connect_of(session)->slots[slot].lane;
        bool near = plait_lane_map_has(connect_of(session)->wanted, slot) && !expected.local;
        bool lacking =
            (role->roles & PLAIT_LANE_CROSS) == 0 && !is_covered(&expected, role, wanted);

        if (pursue(look, slot,
                   lane == NULL && (near || lacking || plait_lane_map_has(lost, slot)))) {
            add_cover(&expected, role);
        } else if (lane != NULL && !near && is_covered(&proven, role, config->max_lanes) &&
                   connect_of(session)->peer_carrier != PLAIT_SLOT_NONE &&
                   plait_lane_map_has(connect_of(session)->live & ~plait_lane_bit(slot),
                                      connect_of(session)->peer_carrier)) {
            retire(look, lane);
        } else if (lane != NULL) {
            add_cover(&expected, role);
            if (lane->heard) {
                add_cover(&proven, role);
            }
        }
    }
    pursue(look, PLAIT_SLOT_NONE, false);
    look_again(look, plait_paths_probe(session, look->now));
}

/* A ring keeps its records itself, so they leave it only when it closes. */
static void return_to_best(plait_session_t *session)
{
    const plait_records_t *records = &session->records;
    plait_lane_t *best = plait_session_best_lane(session);

    if (best != records->carrier && best->heard && !records->torn &&
        !plait_lane_is_ring(records->carrier)) {
        plait_records_move(session, best);
    }
}

void plait_supervise(plait_timer_t *timer)
{
    plait_session_t *session = &plait_container_of(timer, plait_connect_session_t, timer)->session;
    look_t look = {.session = session, .now = plait_clock(), .next = PLAIT_NEVER};

    if (!plait_change_follow(session->ep) || !plait_change_tell(session)) {
        look_again(&look, look.now + LOST_NS);
    }
    plait_paths_t *paths = connect_of(session)->paths;

    check_live(&look);
    plait_list_for_each (link, &connect_of(session)->joining) {
        check_handshake(&look, plait_lane_at(link));
    }
    if (plait_stall_is_hopeless(session)) {
        plait_paths_give_up_stalled(session);
    } else if (plait_session_healthy(session) != 0) {
        paths->silence = 0;
        paths->due_at = 0;
        paths->last_chance = false;
        if (!connect_of(session)->peer_ended) {
            tend(&look);
        }
        return_to_best(session);
    } else {
        seek(&look);
    }
    if (session->state == PLAIT_SESSION_ENDED) {
        return;
    }
    bool has_traffic = plait_records_review(session);

    if (has_traffic || plait_doubts_need_look(session)) {
        look_again(&look, plait_doubt_next_look(session, look.now));
    }
    connect_of(session->worker)->hooks->session_reviewed(session, has_traffic);
    if (look.next != PLAIT_NEVER) {
        plait_worker_timer(session->worker, timer, look.next);
    }
}

void plait_supervise_traffic(plait_session_t *session)
{
    if (session->state != PLAIT_SESSION_ENDED) {
        plait_worker_timer(session->worker, &connect_of(session)->timer,
                           plait_doubt_next_look(session, session->worker->now));
    }
}
