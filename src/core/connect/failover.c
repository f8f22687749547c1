/* Lanes joining their slots and leaving them, and the records moving to the next lane. */
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/connect/hotplug.h"

/* After both goodbyes the peer may close at any moment, even with no room left to sign off. */
static bool is_expected(const plait_session_t *session)
{
    return connect_of(session)->peer_ended ||
           (session->peer_closed && session->sending == PLAIT_SENDING_SHUT);
}

void plait_lane_fail(plait_lane_t *lane, plait_status_t why, const char *reason)
{
    if (lane->state == PLAIT_LANE_LIVE) {
        plait_lane_drop(lane, is_expected(lane->session) ? PLAIT_OK : why, reason);
    } else if (lane->state != PLAIT_LANE_CLOSED) {
        if (connect_of(lane)->path != NULL) {
            plait_path_failed(lane->session, connect_of(lane)->path, why, reason);
        }
        plait_lane_close(lane, false);
        if (lane->session != NULL) {
            plait_supervise_soon(lane->session);
        }
    }
}

static void log_state(const plait_lane_t *lane, plait_uct_log_level_t level, const char *state,
                      const char *reason)
{
    plait_ep_t *ep = lane->session->ep;
    const plait_log_t *log = &ep->worker->settings->log;
    const plait_lane_config_t *config = &ep->config->lanes[connect_of(lane)->slot];
    char name[PLAIT_EP_NAME_SIZE];

    if (log->level >= level) {
        plait_log(log, level, "lane %u (%s %s) to %s is %s: %s", connect_of(lane)->slot,
                  config->transport, lane->uct->device, plait_ep_name(ep, name), state, reason);
    }
}

void plait_lane_announce(const plait_lane_t *lane, const char *state, const char *reason)
{
    log_state(lane, PLAIT_UCT_LOG_INFO, state, reason);
}

static void announce(const plait_lane_t *lane, plait_event_kind_t kind, plait_status_t why,
                     const char *reason)
{
    bool up = kind == PLAIT_EVENT_LANE_UP;

    log_state(lane, up || why != PLAIT_OK ? PLAIT_UCT_LOG_INFO : PLAIT_UCT_LOG_DEBUG,
              up ? "up" : "down", reason);
    if (up) {
        plait_outage_end(lane);
    } else if (why != PLAIT_OK) {
        plait_outage_begin(lane, why, reason);
    } else {
        plait_outage_excuse(lane->session, connect_of(lane)->slot);
    }
    plait_ep_event(lane->session->ep, kind, connect_of(lane)->slot, why);
}

/* The last call may have been lost with the lane that has gone. And some lane has to be trusted,
 * which does not make the doubt of it a wrong guess. */
static void review_doubts(plait_session_t *session)
{
    bool none_trusted = plait_session_trusted(session) == 0;

    connect_of(session)->doubts = (plait_doubts_t){0};
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_connect_lane_t *lane = connect_of(plait_session_lane(session, slot));

        if (none_trusted) {
            plait_price_waive(&lane->price);
        }
        if (none_trusted || lane->quiet == PLAIT_QUIET_CALLED) {
            lane->quiet = PLAIT_QUIET_NOT;
        }
    }
}

/* The lane is closed before its work moves: a chunk still on it could otherwise land after its
 * transfer has completed. The peer asks again for what was on it once it reads LANE_DOWN,
 * unless it has done so for a doubt. */
void plait_lane_drop(plait_lane_t *lane, plait_status_t why, const char *reason)
{
    plait_session_t *session = lane->session;
    unsigned slot = connect_of(lane)->slot;
    bool vacated = plait_lane_is_doubted(lane);
    /* A ring's frames are taken back below, and a device's work must not go on. */
    bool signed_off = why == PLAIT_OK && !plait_lane_is_ring(lane) &&
                      plait_lane_sign_off(lane, 0) && !plait_lane_offloads(lane);

    connect_of(session)->live &= ~plait_lane_bit(slot);
    connect_of(session)->suspect &= ~plait_lane_bit(slot);
    connect_of(session)->slots[slot].lane = NULL;
    review_doubts(session);
    lane->counters->failovers += why != PLAIT_OK;
    plait_stat_lane_down(lane, why, reason);
    announce(lane, PLAIT_EVENT_LANE_DOWN, why, reason);
    plait_paths_lost(session, lane, why);
    plait_lane_close(lane, signed_off);
    plait_rails_review(session);

    if (session->records.carrier == lane) {
        if (plait_lane_is_ring(lane) && !plait_records_reclaim(session, lane)) {
            plait_session_out_of_memory(session);
        }
        plait_records_move(session, plait_session_best_lane(session));
    }
    plait_record_send(session, PLAIT_RECORD_LANE_DOWN, vacated ? PLAIT_DOWN_VACATED : 0,
                      (unsigned)-why, connect_of(lane)->incarnation);
    connect_of(session->worker)->hooks->lane_dropped(lane);
    plait_records_ack_soon(session);
    plait_supervise_soon(session);
}

static PLAIT_APART void announce_opening(const plait_lane_t *lane)
{
    const plait_lane_config_t *config = &lane->session->ep->config->lanes[connect_of(lane)->slot];
    plait_lane_map_t rails = connect_of(lane->session)->rails;
    char reason[PLAIT_UCT_TEXT_SIZE];
    plait_text_t text = plait_text(reason, sizeof reason);

    if ((config->roles & PLAIT_LANE_ROUTED) != 0) {
        plait_text_add(&text, "it is routed");
    } else {
        plait_text_add(&text, "it leads to the peer's %s", config->remote_device);
    }
    if (plait_lane_map_has(rails, connect_of(lane)->slot) &&
        rails != plait_lane_bit(connect_of(lane)->slot)) {
        plait_hotplug_mark_rail(plait_iface_find(lane->session->worker, config->transport),
                                config->local_device);
    }
    announce(lane, PLAIT_EVENT_LANE_UP, PLAIT_OK, reason);
}

void plait_lane_join(plait_lane_t *lane)
{
    plait_session_t *session = lane->session;
    plait_slot_t *slot = &connect_of(session)->slots[connect_of(lane)->slot];

    if (slot->lane != NULL) {
        /* One that the peer never used has only lost to a crossed dial. */
        plait_lane_drop(slot->lane, slot->lane->heard ? PLAIT_ERR_RESET : PLAIT_OK,
                        "the peer has dialled it again");
    }
    plait_lane_map_for_each (suspect, connect_of(session)->suspect) {
        plait_lane_drop(connect_of(session)->slots[suspect].lane, PLAIT_ERR_TIMED_OUT,
                        "it has gone silent");
    }
    plait_list_remove(&connect_of(lane)->link);
    plait_lane_set_state(lane, PLAIT_LANE_LIVE);
    plait_lane_count_in(lane, plait_stat_lane_up(lane));
    slot->lane = lane;
    slot->incarnation = connect_of(lane)->incarnation =
        connect_of(lane)->handshake->dial.incarnation;
    free(connect_of(lane)->handshake);
    connect_of(lane)->handshake = NULL;
    connect_of(session)->live |= plait_lane_bit(connect_of(lane)->slot);
    plait_rails_review(session);
    connect_of(session)->paths->had_lane = true;
    announce_opening(lane);
    if (session->records.carrier == NULL) {
        plait_records_move(session, lane);
    }
    plait_session_wake(session);
}

void plait_lane_on_heard(plait_lane_t *lane)
{
    plait_supervise_soon(lane->session);
}

/* Only the carrier's last frame shows that no record is still on its way. */
static void on_last(plait_lane_t *lane, unsigned flags)
{
    plait_session_t *session = lane->session;

    connect_of(session)->peer_ended |= (flags & PLAIT_ACK_ENDED) != 0;
    if ((flags & PLAIT_ACK_ENDED) != 0 && (flags & PLAIT_ACK_CARRIER) != 0) {
        connect_of(session->worker)->hooks->peer_ended(session);
    } else {
        plait_lane_set_blocked(lane, true);
        plait_lane_drop(lane, PLAIT_OK, "the peer has closed it");
    }
}

void plait_lane_on_ack(plait_lane_t *lane, unsigned flags)
{
    plait_session_t *session = lane->session;

    if ((flags & PLAIT_ACK_CARRIER) != 0 &&
        connect_of(session)->peer_carrier != connect_of(lane)->slot) {
        connect_of(session)->peer_carrier = (uint8_t)connect_of(lane)->slot;
        plait_supervise_soon(session);
    }
    if ((flags & PLAIT_ACK_LAST) != 0) {
        on_last(lane, flags);
    }
}

/* The slot of the lane with these bits of an incarnation, or PLAIT_SLOT_NONE. Records name lanes
 * so, because the two ends do not renumber their slots at the same moment. */
static unsigned slot_of(plait_session_t *session, uint64_t incarnation, uint64_t mask)
{
    for (unsigned slot = 0; slot < session->ep->config->lane_count; slot++) {
        if ((connect_of(session)->slots[slot].incarnation & mask) == incarnation) {
            return slot;
        }
    }
    plait_list_for_each (link, &connect_of(session)->joining) {
        if ((connect_of(plait_lane_at(link))->handshake->dial.incarnation & mask) == incarnation) {
            return connect_of(plait_lane_at(link))->slot;
        }
    }
    return PLAIT_SLOT_NONE;
}

plait_counters_t *plait_lane_counters_of(plait_session_t *session, uint16_t incarnation)
{
    unsigned slot = slot_of(session, incarnation, UINT16_MAX);
    plait_stat_row_t *row = slot != PLAIT_SLOT_NONE ? connect_of(session)->slots[slot].row : NULL;

    return row != NULL ? &row->lane.counters : NULL;
}

static void follow_down(plait_session_t *session, unsigned index, uint64_t incarnation,
                        plait_status_t why)
{
    plait_slot_t *slot = &connect_of(session)->slots[index];
    char reason[PLAIT_UCT_TEXT_SIZE];
    plait_text_t text = plait_text(reason, sizeof reason);

    plait_text_add(&text, "the peer has closed it");
    if (why != PLAIT_OK) {
        plait_text_add(&text, ": %s", plait_status_string(why));
    }
    if (slot->lane != NULL && slot->incarnation <= incarnation) {
        plait_lane_drop(slot->lane, why == PLAIT_OK ? PLAIT_OK : PLAIT_ERR_RESET, reason);
    } else if (why == PLAIT_OK && slot->incarnation == incarnation) {
        plait_outage_excuse(session, index);
    }
    slot->incarnation = plait_max(slot->incarnation, incarnation);
}

/* A lane that is neither in a slot nor in its handshake has been closed here already. */
bool plait_lane_on_down(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *word = plait_bytes_take(&body, sizeof *word);

    if (word == NULL) {
        return false;
    }
    uint64_t incarnation = word->value;
    unsigned slot = slot_of(session, incarnation, UINT64_MAX);

    if (slot != PLAIT_SLOT_NONE) {
        follow_down(session, slot, incarnation, (plait_status_t)-frame->aux);
    }
    if ((frame->flags & PLAIT_DOWN_VACATED) == 0) {
        connect_of(session->worker)->hooks->ask_again(session);
    }
    return true;
}
