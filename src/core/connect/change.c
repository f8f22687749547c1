/* Changing an endpoint's configuration under its live lanes, and telling the peer. */
#include "core/connect/change.h"
#include "base/minmax.h"
#include "core/connect/connect.h"

#define SPACING_NS (50 * PLAIT_US) /* between sessions, so that no progress call does them all */

/* ---- Renumbering ---- */

static unsigned find_slot(const plait_ep_config_t *config, const plait_lane_config_t *wanted)
{
    for (unsigned slot = 0; slot < config->lane_count; slot++) {
        const plait_lane_config_t *lane = &config->lanes[slot];

        if (strcmp(lane->transport, wanted->transport) == 0 &&
            strcmp(lane->local_device, wanted->local_device) == 0 &&
            strcmp(lane->remote_device, wanted->remote_device) == 0 &&
            ((lane->roles ^ wanted->roles) & PLAIT_LANE_ROUTED) == 0) {
            return slot;
        }
    }
    return PLAIT_SLOT_NONE;
}

/* A peer may repeat a name, but no two slots may become one. */
static void match_slots(const plait_ep_config_t *from, const plait_ep_config_t *to,
                        uint8_t *numbers)
{
    plait_lane_map_t taken = 0;

    for (unsigned slot = 0; slot < from->lane_count; slot++) {
        unsigned number = find_slot(to, &from->lanes[slot]);

        numbers[slot] = plait_lane_map_has(taken, number) ? PLAIT_SLOT_NONE : (uint8_t)number;
        taken |= number != PLAIT_SLOT_NONE ? plait_lane_bit(number) : 0;
    }
}

static bool has_place(const plait_lane_t *lane, const plait_renewal_t *renewal)
{
    return (connect_of(lane)->slot == PLAIT_SLOT_NONE ||
            renewal->numbers[connect_of(lane)->slot] != PLAIT_SLOT_NONE) &&
           (connect_of(lane)->path == NULL ||
            plait_paths_successor(lane->session, renewal, lane) != NULL);
}

static void retire_displaced(plait_session_t *session, const plait_renewal_t *renewal)
{
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        if (!has_place(connect_of(session)->slots[slot].lane, renewal)) {
            plait_lane_drop(connect_of(session)->slots[slot].lane, PLAIT_OK,
                            "the new configuration has no such lane");
        }
    }
}

static void move_lane(plait_lane_t *lane, const plait_renewal_t *renewal)
{
    if (connect_of(lane)->path != NULL) {
        connect_of(lane)->path = plait_paths_successor(lane->session, renewal, lane);
    }
    if (connect_of(lane)->slot != PLAIT_SLOT_NONE) {
        connect_of(lane)->slot = renewal->numbers[connect_of(lane)->slot];
    }
    if (connect_of(lane)->handshake != NULL && connect_of(lane)->path == NULL) {
        connect_of(lane)->handshake->dial.slot = (uint8_t)connect_of(lane)->slot;
    }
}

static void move_slots(plait_session_t *session, const plait_renewal_t *renewal,
                       plait_slot_t *slots)
{
    const plait_ep_config_t *config = session->ep->config;
    const uint8_t *numbers = renewal->numbers;

    plait_list_for_each (link, &connect_of(session)->joining) {
        if (has_place(plait_lane_at(link), renewal)) {
            move_lane(plait_lane_at(link), renewal);
        } else {
            plait_lane_close(plait_lane_at(link), false);
        }
    }
    for (unsigned slot = 0; slot < config->lane_count; slot++) {
        const plait_slot_t *old = &connect_of(session)->slots[slot];

        if (numbers[slot] != PLAIT_SLOT_NONE) {
            slots[numbers[slot]] = *old;
            if (old->lane != NULL) {
                move_lane(old->lane, renewal);
            }
        } else if (old->row != NULL) {
            plait_counters_add(
                &plait_iface_find(session->worker, config->lanes[slot].transport)->past,
                &old->row->lane.counters);
            plait_stat_remove_lane(session, old->row);
        }
    }
    free(connect_of(session)->slots);
    connect_of(session)->slots = slots;
    connect_of(session)->live = plait_lane_map_renumber(connect_of(session)->live, numbers);
    connect_of(session)->suspect = plait_lane_map_renumber(connect_of(session)->suspect, numbers);
    connect_of(session)->wanted = plait_lane_map_renumber(connect_of(session)->wanted, numbers);
    if (connect_of(session)->peer_carrier != PLAIT_SLOT_NONE) {
        connect_of(session)->peer_carrier = numbers[connect_of(session)->peer_carrier];
    }
    connect_of(session->worker)->hooks->renumbered(session, numbers);
    plait_outages_renumber(session, numbers);
}

/* A program that follows the events by their numbers still knows which lanes are live. */
static void report_moves(plait_session_t *session, const plait_ep_config_t *old,
                         plait_lane_map_t before)
{
    plait_lane_map_for_each (slot, connect_of(session)->live & ~before) {
        plait_ep_event(session->ep, PLAIT_EVENT_LANE_UP, slot, PLAIT_OK);
    }
    plait_lane_map_for_each (slot, before & ~connect_of(session)->live) {
        plait_ep_tell(session->ep,
                      (plait_event_t){.kind = PLAIT_EVENT_LANE_DOWN, .lane = slot, .config = old});
    }
}

static void replace_peer(plait_ep_t *ep, plait_peer_t *peer)
{
    plait_peer_t *old = ep->peer;

    plait_peer_succeed(old, peer, ep->addressed);
    plait_ep_set_peer(ep, peer);
    plait_peer_put(ep->worker, old);
}

/* All memory is had first, so that a failure changes nothing. */
static bool move_session(plait_session_t *session, plait_peer_t *peer)
{
    plait_slot_t *slots = calloc(plait_max(peer->config->lane_count, 1), sizeof *slots);
    plait_renewal_t renewal = {.peer = peer, .paths = plait_paths_create(session->ep, peer)};

    if (slots == NULL || renewal.paths == NULL) {
        free(slots);
        free(renewal.paths);
        return false;
    }
    memset(renewal.numbers, PLAIT_SLOT_NONE, sizeof renewal.numbers);
    match_slots(session->ep->config, peer->config, renewal.numbers);
    retire_displaced(session, &renewal);
    const plait_ep_config_t *old = plait_config_get(session->ep->config);
    plait_lane_map_t before = connect_of(session)->live;

    plait_paths_inherit(session, &renewal);
    move_slots(session, &renewal, slots);
    plait_paths_free(session);
    connect_of(session)->paths = renewal.paths;
    replace_peer(session->ep, peer);
    plait_rails_review(session);
    report_moves(session, old, before);
    plait_config_put(old);
    connect_of(session)->owes_offer |= connect_of(session)->wanted != 0;
    plait_supervise_soon(session);
    return true;
}

static plait_status_t move(plait_ep_t *ep, plait_bytes_t offer)
{
    plait_peer_t *peer;
    plait_status_t status = plait_peer_get(ep->worker, offer, &peer);

    if (status != PLAIT_OK) {
        return status;
    }
    if (peer->id != ep->peer->id || peer->context != ep->peer->context) {
        status = PLAIT_ERR_PROTOCOL;
    } else if (ep->session == NULL) {
        replace_peer(ep, peer);
    } else if (!move_session(ep->session, peer)) {
        status = PLAIT_ERR_NO_MEMORY;
    }
    plait_peer_put(ep->worker, peer);
    return status;
}

/* ---- This worker's changes ---- */

void plait_change_spread(plait_worker_t *worker, bool new_offer)
{
    uint64_t when = plait_clock();

    plait_sessions_for_each (session, worker) {

        if (session->state != PLAIT_SESSION_ENDED && session->ep->origin != PLAIT_EP_SELF) {
            connect_of(session)->owes_offer |= new_offer;
            plait_paths_hasten(connect_of(session)->paths);
            plait_worker_timer(worker, &connect_of(session)->timer, when);
            when += SPACING_NS;
        }
    }
}

bool plait_change_follow(plait_ep_t *ep)
{
    if (ep->peer == NULL || ep->origin == PLAIT_EP_SELF || plait_ep_has_ended(ep)) {
        return true;
    }
    const plait_peer_t *latest = ep->addressed ? plait_peer_latest(ep->worker, ep->peer) : ep->peer;

    return (latest == ep->peer &&
            latest->own_generation == connect_of(ep->worker)->address->generation) ||
           move(ep, (plait_bytes_t){latest->offer, latest->offer_length}) == PLAIT_OK;
}

/* Waiting for room makes any number of changes one record. The peer may have passed over a NEAR
 * from before the change, so that is said again. */
bool plait_change_tell(plait_session_t *session)
{
    plait_bytes_t offer = connect_of(session->worker)->offer;

    if (!connect_of(session)->owes_offer || connect_of(session)->live == 0) {
        return true;
    }
    if (!plait_records_have_room(&session->records)) {
        return false;
    }
    uint8_t *body = plait_record_begin(session, offer.length);

    connect_of(session)->owes_offer = false;
    if (body != NULL) {
        memcpy(body, offer.data, offer.length);
        plait_record_end(session, body, offer.length, PLAIT_RECORD_OFFER, 0, 0);
        plait_records_dispatch(session);
    }
    if (connect_of(session)->wanted != 0) {
        plait_record_send(session, PLAIT_RECORD_NEAR, 0, plait_change_stamp(session),
                          connect_of(session)->wanted);
    }
    return true;
}

bool plait_change_needs_handshake(const plait_session_t *session)
{
    return connect_of(session->worker)->address->generation > 0 &&
           plait_session_healthy(session) == 0;
}

void plait_change_describe(const plait_session_t *session, plait_packet_t *packet)
{
    const plait_peer_t *peer = session->ep->peer;

    if (peer != NULL && (peer->own_generation > 0 || peer->generation > 0)) {
        const plait_wire_generations_t both = {peer->own_generation, peer->generation};

        plait_packet_add(packet, PLAIT_FIELD_GENERATIONS, &both, sizeof both);
    }
}

/* ---- The peer's changes ---- */

/* Offers come by several ways, and so in any order. */
static plait_status_t learn(plait_ep_t *ep, plait_bytes_t offer)
{
    if (ep->peer != NULL && ep->origin != PLAIT_EP_SELF &&
        plait_offer_generation(offer) > ep->peer->generation) {
        return move(ep, offer);
    }
    return plait_change_follow(ep) ? PLAIT_OK : PLAIT_ERR_NO_MEMORY;
}

/* The bytes are copied first, since a ring's writer could change them after they are checked. */
bool plait_change_on_offer(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    uint8_t *copy = malloc(plait_max(body.length, 1));
    plait_status_t status = PLAIT_ERR_NO_MEMORY;

    (void)frame;
    if (copy != NULL) {
        memcpy(copy, body.data, body.length);
        status = learn(session->ep, (plait_bytes_t){copy, body.length});
        free(copy);
    }
    if (status == PLAIT_ERR_NO_MEMORY) {
        plait_session_out_of_memory(session);
    }
    return status != PLAIT_ERR_PROTOCOL;
}

plait_status_t plait_change_hear(plait_session_t *session, plait_bytes_t fields)
{
    return learn(session->ep, plait_fields_find(fields, PLAIT_FIELD_OFFER));
}

static plait_wire_generations_t generations_in(plait_bytes_t fields)
{
    plait_wire_generations_t both;

    plait_field_read(plait_fields_find(fields, PLAIT_FIELD_GENERATIONS), &both, sizeof both);
    return both;
}

bool plait_change_is_news(const plait_worker_t *worker, plait_bytes_t fields)
{
    return generations_in(fields).reader != connect_of(worker)->address->generation;
}

bool plait_change_is_agreed(const plait_session_t *session, plait_bytes_t fields)
{
    const plait_peer_t *peer = session->ep->peer;
    plait_wire_generations_t theirs = generations_in(fields);

    return peer != NULL && theirs.writer == peer->generation &&
           theirs.reader == peer->own_generation;
}
