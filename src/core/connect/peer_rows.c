/* The rows of sessions and of their lanes. */
#include "core/connect/connect.h"

static plait_stat_t *stat_of(const plait_session_t *session)
{
    return &session->worker->stat;
}

static void set_name(const plait_session_t *session, const char *name)
{
    plait_stat_peer_t *peer = &session->row->peer;

    plait_stat_write(stat_of(session), peer->name, sizeof peer->name, &peer->more, name);
}

static void set_cause(const plait_session_t *session, plait_stat_row_t *row, const char *cause)
{
    plait_stat_write(stat_of(session), NULL, 0, &row->lane.cause, cause);
}

/* A client learns who its peer is only from the listener's answer. */
static void identify(const plait_session_t *session)
{
    const plait_peer_t *peer = session->ep->peer;
    char name[PLAIT_EP_NAME_SIZE];

    if (peer != NULL && peer->id != session->row->peer.id) {
        plait_field_read_text(
            plait_fields_find((plait_bytes_t){peer->offer, peer->offer_length}, PLAIT_FIELD_HOST),
            name, PLAIT_HOST_SIZE);
        set_name(session, name);
        session->row->peer.id = peer->id;
    } else if (peer == NULL && session->row->peer.name[0] == '\0') {
        set_name(session, plait_ep_name(session->ep, name));
    }
}

static void set_peer_state(const plait_session_t *session)
{
    static const uint8_t states[] = {[PLAIT_SESSION_REQUESTED] = PLAIT_STAT_REQUESTED,
                                     [PLAIT_SESSION_CONNECTING] = PLAIT_STAT_CONNECTING,
                                     [PLAIT_SESSION_JOINED] = PLAIT_STAT_CONNECTED,
                                     [PLAIT_SESSION_ENDED] = PLAIT_STAT_ENDED};

    identify(session);
    session->row->detail = (uint8_t)-session->status;
    session->row->state = states[session->state];
}

void plait_stat_add_session(plait_session_t *session)
{
    plait_stat_row_t *row = session->row;

    *row = (plait_stat_row_t){.number = row->number, .peer = {0}};
    set_peer_state(session);
    plait_stat_publish(row, PLAIT_STAT_PEER);
}

/* A reader that sees this change knows that it may have counted something twice, or not at all. */
static void mark_departure(const plait_stat_t *stat)
{
    __atomic_add_fetch(&stat->head->departures, 1, __ATOMIC_SEQ_CST);
}

/* Adds a lane's counters to the past of its rail, or with a `sign` of -1 takes them away. */
static void book(const plait_stat_t *stat, const plait_stat_lane_t *lane, int sign)
{
    if (lane->rail != 0) {
        plait_counters_t *past = &plait_stat_row(stat, lane->rail)->rail.past;

        past->bytes_sent += (uint64_t)sign * lane->counters.bytes_sent;
        past->bytes_received += (uint64_t)sign * lane->counters.bytes_received;
        past->replays += (uint64_t)sign * lane->counters.replays;
        past->failovers += (uint64_t)sign * lane->counters.failovers;
    }
}

void plait_stat_remove_lane(const plait_session_t *session, plait_stat_row_t *row)
{
    plait_stat_t *stat = stat_of(session);

    set_cause(session, row, "");
    mark_departure(stat);
    book(stat, &row->lane, 1);
    plait_stat_give_back(stat, row);
    mark_departure(stat);
}

void plait_stat_remove_session(plait_session_t *session)
{
    for (unsigned slot = 0;
         connect_of(session)->slots != NULL && slot < session->ep->config->lane_count; slot++) {
        if (connect_of(session)->slots[slot].row != NULL) {
            plait_stat_remove_lane(session, connect_of(session)->slots[slot].row);
        }
    }
    set_name(session, "");
    plait_stat_give_back(stat_of(session), session->row);
}

/* A routed lane may come back over another device. What it had carried stays with the old one. */
static void set_rail(const plait_session_t *session, unsigned slot, const char *device)
{
    plait_stat_t *stat = stat_of(session);
    const plait_lane_config_t *config = &session->ep->config->lanes[slot];
    plait_stat_lane_t *lane = &connect_of(session)->slots[slot].row->lane;
    uint32_t rail = plait_stat_rail(
        stat, config->transport, config->local_device[0] != '\0' ? config->local_device : device);

    if (rail != lane->rail) {
        mark_departure(stat);
        book(stat, lane, 1);
        lane->rail = rail;
        book(stat, lane, -1);
        mark_departure(stat);
    }
}

/* NULL without memory. */
static plait_stat_row_t *add_lane(plait_session_t *session, unsigned slot)
{
    plait_stat_row_t *row = plait_stat_take(stat_of(session));

    if (row != NULL) {
        *row = (plait_stat_row_t){
            .number = row->number, .detail = (uint8_t)slot, .lane.peer = session->row->number};
        plait_stat_publish(row, PLAIT_STAT_LANE);
    }
    return connect_of(session)->slots[slot].row = row;
}

static void set_lane_state(plait_stat_row_t *row, plait_stat_lane_state_t state)
{
    if (row->state != state) {
        row->lane.since = plait_clock_coarse();
        row->state = (uint8_t)state;
    }
}

plait_counters_t *plait_stat_lane_up(plait_lane_t *lane)
{
    plait_session_t *session = lane->session;
    plait_stat_row_t *row = connect_of(session)->slots[connect_of(lane)->slot].row;

    if (row == NULL && (row = add_lane(session, connect_of(lane)->slot)) == NULL) {
        plait_session_out_of_memory(session);
        return lane->counters;
    }
    set_rail(session, connect_of(lane)->slot, lane->uct->device);
    if (row->lane.counters.failovers == 0) {
        set_cause(session, row, "");
    }
    row->flags = plait_lane_is_encrypted(lane) ? PLAIT_STAT_ENCRYPTED : 0;
    set_lane_state(row, PLAIT_STAT_UP);
    set_peer_state(session);
    session->row->peer.quiet_since = 0;
    return &row->lane.counters;
}

void plait_stat_lane_down(const plait_lane_t *lane, plait_status_t why, const char *reason)
{
    plait_stat_row_t *row = connect_of(lane->session)->slots[connect_of(lane)->slot].row;

    if (row != NULL) {
        if (why != PLAIT_OK) {
            set_cause(lane->session, row, reason);
        }
        set_lane_state(row, why != PLAIT_OK ? PLAIT_STAT_DOWN : PLAIT_STAT_CLOSED);
    }
}

/* The slots that the session wants, and that a failure keeps from it. A path that is due and not
 * dialled is not wanted. */
static plait_lane_map_t note_dials(plait_session_t *session, uint64_t now)
{
    plait_lane_map_t sought = 0;

    for (unsigned i = 0; i < connect_of(session)->paths->count; i++) {
        const plait_path_t *path = &connect_of(session)->paths->items[i];

        if (path->slot >= session->ep->config->lane_count ||
            plait_lane_map_has(connect_of(session)->live, path->slot) ||
            (path->dial == NULL && path->next_try <= now && plait_session_healthy(session) != 0)) {
            continue;
        }
        plait_stat_row_t *row = connect_of(session)->slots[path->slot].row;

        if (path->failures > 0 || (row != NULL && row->state != PLAIT_STAT_CLOSED)) {
            sought |= plait_lane_bit(path->slot);
        }
        if (row == NULL && path->reason != NULL && (row = add_lane(session, path->slot)) != NULL) {
            set_rail(session, path->slot, "");
            set_cause(session, row, path->reason);
        }
    }
    return sought;
}

static plait_stat_lane_state_t state_of(const plait_session_t *session, unsigned slot,
                                        plait_lane_map_t sought)
{
    const plait_stat_row_t *row = connect_of(session)->slots[slot].row;

    if (plait_lane_map_has(connect_of(session)->live, slot)) {
        return plait_lane_map_has(plait_session_silent(session), slot) ? PLAIT_STAT_SILENT
                                                                       : PLAIT_STAT_UP;
    }
    if (!plait_lane_map_has(sought, slot) || row->lane.cause == 0) {
        return PLAIT_STAT_CLOSED;
    }
    return row->lane.counters.failovers > 0 ? PLAIT_STAT_DOWN : PLAIT_STAT_UNREACHABLE;
}

/* Whether a peer that makes progress would be heard from, whatever its application wants. Records
 * in a ring are not acknowledged unasked. */
static bool is_owed_an_answer(plait_session_t *session, bool transfers)
{
    const plait_records_t *records = &session->records;

    if (records->carrier != NULL) {
        return !plait_lane_is_ring(records->carrier) &&
               (records->acked < records->numbered || transfers);
    }
    plait_list_for_each (link, &connect_of(session)->joining) {
        if (plait_lane_at(link)->state == PLAIT_LANE_GREETING) {
            return true;
        }
    }
    return false;
}

void plait_session_show(plait_session_t *session, bool sending, bool receiving)
{
    plait_stat_peer_t *peer = &session->row->peer;
    uint64_t now = session->worker->now;
    plait_lane_map_t sought = session->state != PLAIT_SESSION_ENDED ? note_dials(session, now) : 0;
    uint64_t traffic = 0;

    for (unsigned slot = 0;
         connect_of(session)->slots != NULL && slot < session->ep->config->lane_count; slot++) {
        plait_stat_row_t *row = connect_of(session)->slots[slot].row;

        if (row != NULL) {
            row->detail = (uint8_t)slot;
            set_lane_state(row, state_of(session, slot, sought));
            traffic += row->lane.counters.bytes_received;
            traffic += sending ? row->lane.counters.bytes_sent : 0;
        }
    }
    if (!is_owed_an_answer(session, sending || receiving)) {
        peer->quiet_since = 0;
    } else if (peer->quiet_since == 0 || peer->traffic != (uint32_t)traffic) {
        peer->quiet_since = plait_clock_coarse();
    }
    peer->traffic = (uint32_t)traffic;
    session->row->flags &= (uint8_t)~PLAIT_STAT_SOURCING;
    session->row->flags |= sending ? PLAIT_STAT_SOURCING : 0;
    /* Nothing looks at a session over a ring again, so its figure would never fall. */
    peer->kept = session->records.carrier != NULL && plait_lane_is_ring(session->records.carrier)
                     ? 0
                     : (uint32_t)session->records.kept;
    set_peer_state(session);
}
