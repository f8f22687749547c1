/* The acceptor's half of the handshake: from a stranger's lane to its session and slot. */
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/connect/secure.h"
#include <sys/resource.h>

#define MAX_JOINING (2 * PLAIT_MAX_LANES) /* a recorded HELLO can be sent any number of times */
#define FEW_STRANGERS 8
#define CROWDED_NS (250 * PLAIT_MS)

/* Silent strangers must not sit on all of the process's descriptors while real clients queue behind
 * them, so those beyond a quarter are given little time. A slow client merely dials again. */
static uint64_t patience(const plait_worker_t *worker)
{
    struct rlimit files;
    bool crowded = connect_of(worker)->stranger_count > FEW_STRANGERS &&
                   getrlimit(RLIMIT_NOFILE, &files) == 0 &&
                   connect_of(worker)->stranger_count > files.rlim_cur / 4;

    return plait_min(worker->settings->peer_timeout_ns, crowded ? CROWDED_NS : PLAIT_NEVER);
}

/* A stranger that has only just been answered was waiting for this worker, which was away. */
static void lose_patience(plait_timer_t *timer)
{
    const plait_handshake_t *handshake = plait_container_of(timer, plait_handshake_t, patience);
    plait_worker_t *worker = handshake->lane->iface->worker;

    if (handshake->spoke_in == worker->round) {
        plait_worker_timer(worker, timer, plait_sum(plait_clock(), patience(worker)));
    } else {
        plait_lane_close(handshake->lane, false);
    }
}

bool plait_admit_lane(plait_uct_host_t *host, plait_uct_lane_t *uct, plait_uct_listener_t *listener)
{
    plait_iface_t *iface = plait_iface_of(host);
    plait_worker_t *worker = iface->worker;
    plait_lane_t *lane = plait_lane_create(iface, PLAIT_LANE_ARRIVED);

    if (lane == NULL) {
        plait_worker_warn(worker, "refused a connection over %s: memory ran out",
                          iface->component->name);
        return false;
    }
    if (connect_of(worker)->stranger_count > PLAIT_MAX_STRANGERS) {
        plait_lane_close(plait_lane_at(connect_of(worker)->strangers.next), false);
    }
    plait_lane_bind(lane, uct);
    if (listener != NULL) {
        connect_of(lane)->listener = listener->owner;
        plait_listener_ref(connect_of(lane)->listener);
    }
    plait_list_append(&connect_of(worker)->strangers, &connect_of(lane)->link);
    connect_of(lane)->handshake->patience.expire = lose_patience;
    plait_worker_timer(worker, &connect_of(lane)->handshake->patience,
                       plait_sum(lane->since, patience(worker)));
    return true;
}

void plait_admit_complain(const plait_lane_t *lane, const char *reason)
{
    const plait_sockaddr_t *remote = &lane->uct->remote;
    char address[PLAIT_SOCKADDR_TEXT];
    bool known = remote->any.sa_family == AF_INET || remote->any.sa_family == AF_INET6;

    plait_worker_warn(
        lane->iface->worker, "refused a connection %s %s: %s", known ? "from" : "over",
        known ? plait_sockaddr_format(remote, address) : lane->iface->component->name, reason);
}

bool plait_admit_address(plait_lane_t *lane, const plait_wire_dial_t *theirs)
{
    plait_worker_t *worker = lane->iface->worker;

    connect_of(lane)->handshake->dial =
        (plait_wire_dial_t){.from = worker->id,
                            .to = theirs->from,
                            .ordinal = theirs->ordinal,
                            .to_token = theirs->from_token,
                            .incarnation = theirs->incarnation,
                            .nonce = plait_random_id(&worker->random),
                            .echo = theirs->nonce};
    return theirs->to == 0 ? connect_of(lane)->listener != NULL && theirs->to_token == 0
                           : theirs->to == worker->id;
}

/* The session that a rejoining lane names. */
static plait_session_t *find_session(plait_worker_t *worker, const plait_wire_dial_t *hello)
{
    for (plait_ep_t *ep = NULL;
         (ep = plait_ep_find(worker, hello->from, hello->ordinal, ep)) != NULL;) {
        plait_session_t *session = ep->session;

        if (session != NULL && !plait_ep_has_ended(ep) &&
            connect_of(session)->token == hello->to_token &&
            (session->state != PLAIT_SESSION_JOINED ||
             connect_of(session)->peer_token == hello->from_token)) {
            return session;
        }
    }
    return NULL;
}

/* The endpoint that already has the dialler's token, or else one that is still free to pair. */
static plait_ep_t *find_partner(plait_worker_t *worker, const plait_peer_t *peer,
                                const plait_wire_dial_t *hello, plait_ep_origin_t origin)
{
    plait_ep_t *unpaired = NULL;

    for (plait_ep_t *ep = NULL;
         (ep = plait_ep_find(worker, hello->from, hello->ordinal, ep)) != NULL;) {
        if (!plait_peer_is_same(ep->peer, peer) || ep->origin != origin || plait_ep_has_ended(ep)) {
            continue;
        }
        if (ep->session != NULL && connect_of(ep->session)->peer_token == hello->from_token) {
            return ep;
        }
        if (origin == PLAIT_EP_WIREUP && unpaired == NULL &&
            (ep->session == NULL || ep->session->state != PLAIT_SESSION_JOINED)) {
            unpaired = ep;
        }
    }
    return unpaired;
}

static plait_status_t pair(plait_worker_t *worker, plait_peer_t *peer,
                           const plait_wire_dial_t *hello, plait_session_t **session)
{
    plait_ep_t *ep = find_partner(worker, peer, hello, PLAIT_EP_WIREUP);

    if (ep != NULL) {
        ep->refs++;
    } else if ((ep = plait_ep_new(worker, PLAIT_EP_WIREUP, peer, hello->ordinal)) == NULL) {
        return PLAIT_ERR_BUSY;
    }
    *session =
        ep->session != NULL ? ep->session : plait_session_create(ep, PLAIT_SESSION_CONNECTING);
    plait_ep_unref(ep);
    return *session != NULL ? PLAIT_OK : PLAIT_ERR_BUSY;
}

/* A client whose answer was lost comes again, and must not make a second request. */
static plait_status_t request(plait_lane_t *lane, plait_peer_t *peer,
                              const plait_wire_dial_t *hello, plait_bytes_t fields,
                              plait_session_t **session)
{
    plait_ep_t *ep = find_partner(lane->iface->worker, peer, hello, PLAIT_EP_SERVER);

    if (ep == NULL) {
        return plait_listener_ask(lane, peer, plait_fields_find(fields, PLAIT_FIELD_GREETING),
                                  session);
    }
    *session = ep->session;
    return ep->session->state != PLAIT_SESSION_JOINED ? PLAIT_OK : PLAIT_ERR_ACCESS;
}

static plait_status_t first_contact(plait_lane_t *lane, const plait_wire_dial_t *hello,
                                    plait_bytes_t fields, plait_session_t **session)
{
    plait_worker_t *worker = lane->iface->worker;
    plait_peer_t *peer;
    plait_status_t status =
        plait_peer_get(worker, plait_fields_find(fields, PLAIT_FIELD_OFFER), &peer);

    if (status != PLAIT_OK) {
        return status == PLAIT_ERR_NO_MEMORY ? PLAIT_ERR_BUSY : status;
    }
    if (peer->id != hello->from || (hello->to == 0) != ((hello->ordinal & PLAIT_ORDINAL_CM) != 0)) {
        status = PLAIT_ERR_PROTOCOL;
    } else if (peer->config->lane_count == 0) {
        char name[PLAIT_EP_NAME_SIZE];

        plait_peer_name(peer, name, sizeof name);
        plait_worker_warn(worker, "refused %s: no transport in common; compare PLAIT_TLS", name);
        status = PLAIT_ERR_UNREACHABLE;
    } else {
        status = hello->to == 0 ? request(lane, peer, hello, fields, session)
                                : pair(worker, peer, hello, session);
    }
    plait_peer_put(worker, peer);
    return status;
}

/* A peer that knows the token but not the secret has answered a first HELLO and then lost that
 * lane. Its answer may never come, so this side dials afresh. */
static void give_up_greetings(plait_session_t *session)
{
    plait_list_for_each (link, &connect_of(session)->joining) {
        plait_lane_t *lane = plait_lane_at(link);

        if (plait_session_healthy(session) == 0 && lane->state == PLAIT_LANE_GREETING &&
            plait_clock() - lane->since > session->worker->settings->peer_timeout_ns / 4) {
            plait_lane_fail(lane, PLAIT_ERR_RESET, "the peer has lost its end");
        }
    }
}

/* Checks the proof, and finds or makes the session. Otherwise returns the refusal. */
static plait_status_t identify(plait_lane_t *lane, const plait_wire_dial_t *hello,
                               plait_bytes_t packet, plait_bytes_t fields,
                               plait_session_t **session)
{
    plait_worker_t *worker = lane->iface->worker;

    if (hello->to_token != 0) {
        *session = find_session(worker, hello);
        if (*session == NULL) {
            return PLAIT_ERR_CLOSED;
        }
        connect_of(lane)->handshake->key = plait_secure_bind(lane, &connect_of((*session))->secret);
        if (plait_packet_is_signed(packet, &connect_of(lane)->handshake->key)) {
            return PLAIT_OK;
        }
        give_up_greetings(*session);
        return PLAIT_ERR_ACCESS;
    }
    connect_of(lane)->handshake->key = plait_secure_bind(
        lane, hello->to != 0 ? &connect_of(worker)->secret : &(plait_secret_t){0});
    if (!plait_packet_is_signed(packet, &connect_of(lane)->handshake->key) ||
        hello->from_token == 0) {
        return PLAIT_ERR_ACCESS;
    }
    if (worker->closing) {
        return hello->to == 0 ? PLAIT_ERR_REJECTED : PLAIT_ERR_CLOSED;
    }
    return first_contact(lane, hello, fields, session);
}

bool plait_admit_fits(const plait_lane_t *lane, unsigned slot)
{
    const plait_ep_config_t *config = lane->session->ep->config;
    const char *transport = plait_iface_transport(lane->iface);

    return slot < config->lane_count && transport != NULL &&
           strcmp(config->lanes[slot].transport, transport) == 0;
}

/* A channel that came by any route serves as the lane between the devices that it happens to join,
 * or else as the routed one. So does one for a slot of another configuration. A new client on this
 * host goes straight on to the local lane. */
static unsigned choose_slot(const plait_lane_t *lane, const plait_wire_dial_t *hello, bool usable,
                            bool agreed)
{
    const plait_ep_config_t *config = lane->session->ep->config;
    bool chosen = hello->slot != PLAIT_SLOT_ANY;

    if (chosen && (agreed || connect_of(lane)->listener != NULL)) {
        return connect_of(lane)->listener == NULL && plait_admit_fits(lane, hello->slot)
                   ? hello->slot
                   : PLAIT_SLOT_NONE;
    }
    if (!chosen && (!usable || !plait_handshake_is_usable(lane) || config->lane_count == 0 ||
                    (hello->to == 0 && (config->lanes[0].roles & PLAIT_LANE_LOCAL) != 0))) {
        return PLAIT_SLOT_NONE;
    }
    for (unsigned slot = 0; slot < config->lane_count; slot++) {
        const plait_lane_config_t *option = &config->lanes[slot];
        bool joins = connect_of(lane)->handshake->dial.route == PLAIT_ROUTE_PLAIN &&
                     strcmp(option->local_device, lane->uct->device) == 0 &&
                     strcmp(option->remote_device, connect_of(lane)->handshake->remote_device) == 0;

        if (plait_admit_fits(lane, slot) &&
            (joins || (option->roles & (PLAIT_LANE_ROUTED | PLAIT_LANE_LOCAL)) != 0)) {
            return slot;
        }
    }
    return PLAIT_SLOT_NONE;
}

/* Drops this side's own dials that the peer's outranks, and the oldest of too many handshakes. */
static void make_way(plait_lane_t *lane)
{
    plait_session_t *session = lane->session;
    unsigned inbound = 0;

    for (plait_list_t *link = connect_of(session)->joining.prev, *prev;
         link != &connect_of(session)->joining; link = prev) {
        plait_lane_t *other = plait_lane_at(link);

        prev = link->prev;
        if (connect_of(other)->path != NULL ? connect_of(other)->slot == connect_of(lane)->slot &&
                                                  connect_of(other)->handshake->dial.incarnation <
                                                      connect_of(lane)->handshake->dial.incarnation
                                            : ++inbound >= MAX_JOINING) {
            plait_lane_close(other, false);
        }
    }
}

void plait_admit_answer(plait_lane_t *lane)
{
    const plait_peer_t *acceptor = plait_session_referral(lane->session);

    if (acceptor != NULL) {
        connect_of(lane)->slot = connect_of(lane)->handshake->dial.slot = PLAIT_SLOT_NONE;
        connect_of(lane)->handshake->dial.route = PLAIT_ROUTE_REFERRED;
        connect_of(lane)->handshake->dial.from = acceptor->id;
        connect_of(lane)->handshake->dial.from_token = connect_of(lane->session)->token;
    }
    connect_of(lane->session)->answered = true;
    plait_lane_set_state(lane, PLAIT_LANE_ANSWERED);
    plait_handshake_answer(lane, PLAIT_PACKET_ACCEPT);
}

static void place(plait_lane_t *lane, const plait_wire_dial_t *hello, plait_bytes_t fields)
{
    plait_wire_origin_t seen = plait_origin_of(&lane->uct->remote);
    plait_wire_origin_t told;

    plait_field_read(plait_fields_find(fields, PLAIT_FIELD_ORIGIN), &told, sizeof told);
    plait_text_clean(connect_of(lane)->handshake->remote_device,
                     sizeof connect_of(lane)->handshake->remote_device, told.device,
                     sizeof told.device);
    connect_of(lane)->handshake->dial.route =
        memcmp(&seen, &told, offsetof(plait_wire_origin_t, usable)) == 0 ? PLAIT_ROUTE_PLAIN
                                                                         : PLAIT_ROUTE_TRANSLATED;
    connect_of(lane)->slot =
        choose_slot(lane, hello, told.usable != 0, plait_change_is_agreed(lane->session, fields));
    connect_of(lane)->handshake->dial.slot = (uint8_t)connect_of(lane)->slot;
}

/* This side may have sent on its own dial already, which the peer has yet to see confirmed. But
 * the peer may also dial because nothing that it sends there arrives, so this does not last. */
static bool is_crossed(const plait_session_t *session, unsigned slot)
{
    const plait_lane_t *own = connect_of(session)->slots[slot].lane;

    return plait_lane_map_has(plait_session_healthy(session), slot) &&
           connect_of(own)->path != NULL && !own->heard &&
           plait_clock() - own->since < session->worker->settings->peer_timeout_ns / 4;
}

void plait_admit_hello(plait_lane_t *lane, const plait_heard_t *heard)
{
    const plait_wire_dial_t *hello = &heard->dial;
    plait_session_t *session = NULL;

    connect_of(lane)->handshake->owes_offer = hello->to == 0;
    plait_status_t status = plait_admit_address(lane, hello)
                                ? identify(lane, hello, heard->packet, heard->fields, &session)
                                : PLAIT_ERR_RESTARTED;

    if (status == PLAIT_OK && plait_change_hear(session, heard->fields) != PLAIT_OK) {
        plait_supervise_soon(session);
        status = PLAIT_ERR_BUSY;
    }
    if (status != PLAIT_OK) {
        plait_handshake_refuse(lane, status, 0);
        return;
    }
    plait_secure_admitted(lane);
    plait_lane_assign(lane, session);
    connect_of(lane)->handshake->owes_offer |= plait_change_is_news(session->worker, heard->fields);
    connect_of(lane)->handshake->dial.from_token = connect_of(session)->token;
    if (session->state != PLAIT_SESSION_JOINED) {
        connect_of(session)->peer_token = hello->from_token;
    }
    connect_of(session)->incarnation =
        plait_max(connect_of(session)->incarnation, hello->incarnation);
    plait_supervise_soon(session);
    place(lane, hello, heard->fields);
    if (connect_of(lane)->slot != PLAIT_SLOT_NONE &&
        (hello->incarnation <= connect_of(session)->slots[connect_of(lane)->slot].incarnation ||
         is_crossed(session, connect_of(lane)->slot))) {
        plait_handshake_refuse(lane, PLAIT_ERR_BUSY, connect_of(session)->incarnation);
        return;
    }
    make_way(lane);
    plait_list_move(&connect_of(session)->joining, &connect_of(lane)->link);
    if (session->state == PLAIT_SESSION_REQUESTED && plait_session_referral(session) == NULL) {
        plait_lane_set_state(lane, PLAIT_LANE_REQUESTED);
    } else {
        plait_admit_answer(lane);
    }
}
