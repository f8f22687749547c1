/* The handshake, and the dialler's half of it.
 *
 * HELLO names the session, ACCEPT proves that the right worker heard, and CONFIRM that the dialler
 * is live and has chosen this lane; records follow CONFIRM at once. All three are signed with the
 * acceptor's secret: its worker's at first, and its session's afterwards. A shared key puts
 * challenge.c in front of all this, and secure.c comes before that. */
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/connect/secure.h"

bool plait_handshake_is_usable(const plait_lane_t *lane)
{
    return plait_registry_allows_device(&lane->iface->worker->context->registry, lane->uct->device);
}

/* Hides a secret from whoever replays a HELLO without knowing its key. */
static plait_secret_t mask(plait_secret_t secret, const plait_secret_t *key, uint64_t sender_nonce,
                           uint64_t reader_nonce)
{
    const uint64_t nonces[] = {sender_nonce, reader_nonce};
    plait_secret_t pad = plait_secret_hash(key, (const uint8_t *)nonces, sizeof nonces);

    for (size_t i = 0; i < sizeof secret.bytes; i++) {
        secret.bytes[i] ^= pad.bytes[i];
    }
    return secret;
}

/* Packets are too large for a user-level thread's stack. On NULL the lane has failed. */
static uint8_t *make_room(plait_lane_t *lane, size_t length)
{
    uint8_t *bytes = malloc(length);

    if (bytes == NULL) {
        if (connect_of(lane)->path == NULL) {
            plait_admit_complain(lane, "memory ran out");
        }
        plait_lane_fail(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
    }
    return bytes;
}

/* Sending the packet frees it. On false the lane has failed. */
static bool begin(plait_lane_t *lane, plait_packet_kind_t kind, plait_packet_t *packet)
{
    const plait_worker_t *worker = lane->iface->worker;
    uint8_t *bytes = make_room(lane, PLAIT_MAX_FRAME);

    if (bytes == NULL) {
        return false;
    }
    *packet = plait_packet_begin(bytes, PLAIT_MAX_FRAME, kind);
    plait_packet_add(packet, PLAIT_FIELD_DIAL, &connect_of(lane)->handshake->dial,
                     sizeof connect_of(lane)->handshake->dial);
    if (connect_of(lane)->handshake->dial.route == PLAIT_ROUTE_REFERRED &&
        kind == PLAIT_PACKET_ACCEPT) {
        const plait_peer_t *acceptor = plait_session_referral(lane->session);

        plait_packet_add(packet, PLAIT_FIELD_OFFER, acceptor->offer, acceptor->offer_length);
    } else if (connect_of(lane)->handshake->owes_offer) {
        plait_packet_add(packet, PLAIT_FIELD_OFFER, connect_of(worker)->offer.data,
                         connect_of(worker)->offer.length);
    }
    if (kind == PLAIT_PACKET_HELLO || kind == PLAIT_PACKET_ACCEPT) {
        plait_change_describe(lane->session, packet);
    }
    return true;
}

static void send_sealed(plait_lane_t *lane, plait_packet_t *packet)
{
    if (connect_of(lane)->handshake->challenged) {
        plait_packet_sign(packet, &connect_of(lane)->handshake->seal);
    }
    plait_handshake_send(lane, packet->data, packet->length);
    free(packet->data);
}

static void send_signed(plait_lane_t *lane, plait_packet_t *packet)
{
    plait_packet_sign(packet, &connect_of(lane)->handshake->key);
    connect_of(lane)->handshake->owes_offer = false;
    send_sealed(lane, packet);
}

static void say_hello(plait_lane_t *lane)
{
    plait_session_t *session = lane->session;
    const plait_ep_t *ep = session->ep;
    bool first = plait_handshake_is_first(session);
    plait_wire_origin_t origin = plait_origin_of(&lane->uct->local);
    plait_packet_t packet;

    connect_of(lane)->handshake->key =
        plait_secure_bind(lane, first ? &ep->peer_secret : &connect_of(session)->peer_secret);
    connect_of(lane)->handshake->owes_offer = first || plait_change_needs_handshake(session);
    connect_of(lane)->handshake->dial = (plait_wire_dial_t){
        .from = ep->worker->id,
        .to = ep->peer != NULL ? ep->peer->id : 0,
        .ordinal = ep->ordinal,
        .from_token = connect_of(session)->token,
        .to_token = first ? 0 : connect_of(session)->peer_token,
        .incarnation = connect_of(lane)->handshake->dial.incarnation,
        .nonce = plait_random_id(&ep->worker->random),
        .slot = connect_of(lane)->path->local != NULL ? (uint8_t)connect_of(lane)->slot
                                                      : PLAIT_SLOT_ANY};
    origin.usable = plait_handshake_is_usable(lane);
    plait_text_clean(origin.device, sizeof origin.device, lane->uct->device, sizeof origin.device);
    if (!begin(lane, PLAIT_PACKET_HELLO, &packet)) {
        return;
    }
    plait_packet_add(&packet, PLAIT_FIELD_ORIGIN, &origin, sizeof origin);
    if (first && connect_of(session)->cm != NULL) {
        plait_packet_add(&packet, PLAIT_FIELD_GREETING, connect_of(session)->cm->greeting,
                         connect_of(session)->cm->greeting_length);
    }
    send_signed(lane, &packet);
}

void plait_handshake_hello(plait_lane_t *lane)
{
    plait_lane_set_state(lane, PLAIT_LANE_GREETING);
    if (!plait_secure_settle(lane)) {
        return;
    }
    if (plait_lane_auth(lane)->required && !connect_of(lane)->handshake->challenged) {
        plait_challenge_knock(lane);
    } else {
        say_hello(lane);
    }
}

void plait_handshake_answer(plait_lane_t *lane, plait_packet_kind_t kind)
{
    const plait_ep_t *ep = lane->session->ep;
    plait_secret_t secret =
        mask(connect_of(lane->session)->secret, &connect_of(lane)->handshake->key,
             connect_of(lane)->handshake->dial.nonce, connect_of(lane)->handshake->dial.echo);
    plait_packet_t packet;

    if (!begin(lane, kind, &packet)) {
        return;
    }
    plait_packet_add(&packet, PLAIT_FIELD_SECRET, &secret, sizeof secret);
    if (kind == PLAIT_PACKET_ACCEPT && ep->origin == PLAIT_EP_WIREUP &&
        ep->hold == PLAIT_EP_UNHELD && !plait_ep_has_reader(ep)) {
        plait_packet_add(&packet, PLAIT_FIELD_UNPAIRED, NULL, 0);
    }
    send_signed(lane, &packet);
}

void plait_handshake_refuse(plait_lane_t *lane, plait_status_t why, uint64_t incarnation)
{
    plait_packet_t packet;

    connect_of(lane)->handshake->dial.from = lane->iface->worker->id;
    connect_of(lane)->handshake->dial.status = (int16_t)why;
    connect_of(lane)->handshake->dial.incarnation = incarnation;
    /* With the offer, a client can say which transports were lacking. */
    connect_of(lane)->handshake->owes_offer &= why == PLAIT_ERR_UNREACHABLE;
    if (begin(lane, PLAIT_PACKET_REFUSE, &packet)) {
        send_sealed(lane, &packet);
        plait_lane_close(lane, true);
    }
}

static void on_mismatch(plait_lane_t *lane, unsigned version)
{
    char reason[PLAIT_UCT_TEXT_SIZE];
    plait_text_t text = plait_text(reason, sizeof reason);

    plait_text_add(&text,
                   "it speaks wire version %u, and this library version %u; use the same release "
                   "on both sides",
                   version, PLAIT_WIRE_VERSION);
    if (lane->state == PLAIT_LANE_ARRIVED) {
        plait_admit_complain(lane, reason);
        plait_handshake_refuse(lane, PLAIT_ERR_VERSION, 0);
    } else {
        plait_lane_fail(lane, PLAIT_ERR_VERSION, reason);
    }
}

static void join_session(const plait_lane_t *lane, plait_bytes_t fields)
{
    plait_session_t *session = lane->session;
    plait_secret_t secret;

    if (session->state != PLAIT_SESSION_JOINED) {
        plait_field_read(plait_fields_find(fields, PLAIT_FIELD_SECRET), &secret, sizeof secret);
        connect_of(session)->peer_secret =
            mask(secret, &connect_of(lane)->handshake->key, connect_of(lane)->handshake->dial.echo,
                 connect_of(lane)->handshake->dial.nonce);
        connect_of(session)->peer_token = connect_of(lane)->handshake->dial.to_token;
        plait_session_enter(session, PLAIT_SESSION_JOINED, PLAIT_OK);
    }
}

/* Both sides know each other: the lane joins, or closes if it served the handshake alone. */
static void finish(plait_lane_t *lane)
{
    plait_session_t *session = lane->session;

    plait_paths_confirm(session, lane);
    plait_supervise_soon(session);
    if (connect_of(lane)->slot != PLAIT_SLOT_NONE) {
        plait_lane_join(lane);
        return;
    }
    if (connect_of(lane)->path != NULL && connect_of(lane)->path->iface == NULL &&
        connect_of(lane)->handshake->dial.route == PLAIT_ROUTE_REFERRED) {
        plait_paths_drop_cm(session);
    } else if (connect_of(lane)->path != NULL) {
        plait_path_failed(
            session, connect_of(lane)->path, PLAIT_ERR_UNREACHABLE,
            "it leads to the peer, but PLAIT_TLS or PLAIT_NET_DEVICES keeps data off it");
    }
    plait_lane_close(lane, true);
}

/* A listener's answer tells a client who its peer is, and so what its lanes are. */
static bool reconfigure(plait_lane_t *lane, const plait_wire_dial_t *accept, plait_bytes_t fields)
{
    plait_session_t *session = lane->session;
    plait_peer_t *peer;
    plait_status_t status =
        plait_peer_get(session->worker, plait_fields_find(fields, PLAIT_FIELD_OFFER), &peer);

    if (status != PLAIT_OK) {
        plait_lane_fail(lane, status, "its offer cannot be read");
        return false;
    }
    plait_ep_set_peer(session->ep, peer);
    plait_peer_put(session->worker, peer);
    connect_of(session)->cm->local = lane->uct->local;
    if (accept->from != peer->id || !plait_session_configure(session)) {
        status = accept->from != peer->id ? PLAIT_ERR_PROTOCOL : PLAIT_ERR_NO_MEMORY;
        plait_session_end(session, status, "%s", plait_status_string(status));
        return false;
    }
    connect_of(lane)->path =
        &connect_of(session)->paths->items[connect_of(session)->paths->count - 1];
    connect_of(lane)->path->dial = lane;
    connect_of(lane)->handshake->dial.to = peer->id;
    return true;
}

/* Whether another lane, perhaps from a crossed dial, has made this one needless. */
static bool is_outrun(const plait_lane_t *lane, uint64_t peer_token)
{
    plait_session_t *session = lane->session;

    if (session->state == PLAIT_SESSION_JOINED && connect_of(session)->peer_token != peer_token) {
        return true;
    }
    plait_list_for_each (link, &connect_of(session)->joining) {
        const plait_lane_t *other = plait_lane_at(link);

        if (connect_of(lane)->path != NULL && other->state == PLAIT_LANE_ANSWERED &&
            connect_of(other)->slot == connect_of(lane)->slot &&
            connect_of(other)->handshake->dial.incarnation >
                connect_of(lane)->handshake->dial.incarnation) {
            return true;
        }
    }
    return connect_of(lane)->slot != PLAIT_SLOT_NONE &&
           (connect_of(lane)->handshake->dial.incarnation <=
                connect_of(session)->slots[connect_of(lane)->slot].incarnation ||
            (connect_of(lane)->path != NULL &&
             plait_lane_map_has(plait_session_healthy(session), connect_of(lane)->slot)));
}

static void on_accept(plait_lane_t *lane, const plait_wire_dial_t *accept, plait_bytes_t fields)
{
    plait_session_t *session = lane->session;

    if (session->ep->peer == NULL && !reconfigure(lane, accept, fields)) {
        return;
    }
    if (plait_change_hear(session, fields) != PLAIT_OK || lane->state == PLAIT_LANE_CLOSED) {
        plait_lane_fail(lane, PLAIT_ERR_BUSY, "its new offer cannot be taken");
        return;
    }
    bool outdated = accept->slot != PLAIT_SLOT_NONE && !plait_change_is_agreed(session, fields);

    connect_of(lane)->slot = outdated ? PLAIT_SLOT_NONE : accept->slot;
    if (connect_of(lane)->slot != PLAIT_SLOT_NONE &&
        !plait_admit_fits(lane, connect_of(lane)->slot)) {
        plait_lane_fail(lane, PLAIT_ERR_PROTOCOL, "it chose a lane that does not exist");
        return;
    }
    if (is_outrun(lane, accept->from_token)) {
        plait_lane_fail(lane, PLAIT_ERR_BUSY, "another lane came first");
        return;
    }
    if (session->state != PLAIT_SESSION_JOINED &&
        plait_fields_find(fields, PLAIT_FIELD_UNPAIRED).data != NULL) {
        plait_ep_unpaired(session->ep);
    }
    if (session->state == PLAIT_SESSION_ENDED) {
        return;
    }
    connect_of(lane)->handshake->dial.to_token = accept->from_token;
    connect_of(lane)->handshake->dial.echo = accept->nonce;
    connect_of(lane)->handshake->dial.route = accept->route;
    /* First, so that a CONFIRM that cannot be sent is like one that was lost. */
    join_session(lane, fields);
    if (outdated) {
        plait_lane_fail(lane, PLAIT_ERR_BUSY, "devices changed during the handshake");
        return;
    }
    plait_handshake_answer(lane, PLAIT_PACKET_CONFIRM);
    if (lane->state != PLAIT_LANE_CLOSED) {
        finish(lane);
    }
}

static void on_confirm(plait_lane_t *lane, plait_bytes_t fields)
{
    if (connect_of(lane)->handshake->dial.route == PLAIT_ROUTE_REFERRED) {
        plait_session_end(lane->session, PLAIT_ERR_CLOSED, "another worker has accepted it");
        return;
    }
    if (is_outrun(lane, connect_of(lane)->handshake->dial.to_token)) {
        plait_lane_fail(lane, PLAIT_ERR_BUSY, "another lane came first");
        return;
    }
    plait_lane_mark_heard(lane);
    join_session(lane, fields);
    finish(lane);
    if (lane->state == PLAIT_LANE_LIVE && plait_lane_flush(lane)) {
        plait_lane_send_ack(lane, false);
    }
}

static PLAIT_APART void refuse_for_transports(plait_lane_t *lane, plait_bytes_t fields)
{
    plait_worker_t *worker = lane->iface->worker;
    char lines[1024];
    plait_text_t text = plait_text(lines, sizeof lines);
    plait_peer_t *peer;

    if (plait_peer_get(worker, plait_fields_find(fields, PLAIT_FIELD_OFFER), &peer) == PLAIT_OK) {
        plait_lanes_explain(worker, peer, &text);
        plait_peer_put(worker, peer);
    }
    plait_session_end(lane->session, PLAIT_ERR_UNREACHABLE, "no transport in common%s", lines);
}

/* A refusal cannot be signed by a worker that lacks the session, so it ends one only while no lane
 * speaks against it. */
static void on_refuse(plait_lane_t *lane, const plait_wire_dial_t *refusal, plait_bytes_t fields)
{
    plait_session_t *session = lane->session;
    bool asking = session->ep->peer == NULL;

    switch (refusal->status) {
    case PLAIT_ERR_REJECTED:
    case PLAIT_ERR_UNREACHABLE:
        if (!asking) {
            break;
        }
        if (refusal->status == PLAIT_ERR_UNREACHABLE) {
            refuse_for_transports(lane, fields);
        } else {
            plait_session_end(session, PLAIT_ERR_REJECTED, "its listener rejected the connection");
        }
        return;
    case PLAIT_ERR_CLOSED:
        if (plait_session_healthy(session) == 0 &&
            refusal->from == connect_of(lane)->handshake->dial.to) {
            plait_session_end(session, PLAIT_ERR_CLOSED, "it has closed or given up this endpoint");
        } else {
            plait_lane_fail(lane, PLAIT_ERR_BUSY, "it has no such endpoint");
        }
        return;
    case PLAIT_ERR_RESTARTED:
        plait_lane_fail(lane, PLAIT_ERR_RESTARTED, "another worker answers there");
        return;
    case PLAIT_ERR_BUSY:
        connect_of(session)->incarnation =
            plait_max(connect_of(session)->incarnation, refusal->incarnation);
        plait_lane_fail(lane, PLAIT_ERR_BUSY, "it is too busy, or short of memory");
        return;
    default:
        break;
    }
    plait_lane_fail(lane, PLAIT_ERR_ACCESS,
                    plait_lane_is_encrypted(lane)
                        ? "it refused the handshake: its address is damaged, or TLS is intercepted"
                        : "it refused the handshake");
}

static bool parse(plait_lane_t *lane, plait_packet_t *packet, plait_heard_t *heard)
{
    heard->sealed = plait_lane_auth(lane)->required && plait_challenge_unseal(lane, packet);
    heard->packet = heard->fields = (plait_bytes_t){packet->data, packet->length};
    const plait_prefix_t *prefix = plait_bytes_take(&heard->fields, sizeof *prefix);

    heard->kind = prefix->kind;
    return plait_fields_are_whole(heard->fields) &&
           plait_field_read(plait_fields_find(heard->fields, PLAIT_FIELD_DIAL), &heard->dial,
                            sizeof heard->dial);
}

/* Returns false if this is no time for such a packet, or it lacks its proof. */
static bool dispatch(plait_lane_t *lane, const plait_heard_t *heard)
{
    bool answers = heard->dial.echo == connect_of(lane)->handshake->dial.nonce;

    if (lane->state == PLAIT_LANE_ARRIVED && heard->kind == PLAIT_PACKET_HELLO) {
        plait_admit_hello(lane, heard);
    } else if (answers && lane->state == PLAIT_LANE_GREETING &&
               heard->kind == PLAIT_PACKET_REFUSE) {
        on_refuse(lane, &heard->dial, heard->fields);
    } else if (answers && lane->state == PLAIT_LANE_GREETING &&
               heard->kind == PLAIT_PACKET_ACCEPT &&
               plait_packet_is_signed(heard->packet, &connect_of(lane)->handshake->key)) {
        on_accept(lane, &heard->dial, heard->fields);
    } else if (answers && lane->state == PLAIT_LANE_ANSWERED &&
               heard->kind == PLAIT_PACKET_CONFIRM &&
               plait_packet_is_signed(heard->packet, &connect_of(lane)->handshake->key)) {
        on_confirm(lane, heard->fields);
    } else {
        return false;
    }
    return true;
}

/* The bytes are copied first, since a ring's writer could change them after they are checked. */
static void take(plait_lane_t *lane, plait_bytes_t bytes)
{
    if (plait_secure_intercept(lane, bytes)) {
        return;
    }
    plait_packet_t packet = {make_room(lane, bytes.length), bytes.length, bytes.length};
    plait_heard_t heard;

    if (packet.data == NULL) {
        return;
    }
    memcpy(packet.data, bytes.data, bytes.length);
    if (!parse(lane, &packet, &heard) ||
        !(plait_challenge_intercept(lane, &heard) || dispatch(lane, &heard))) {
        plait_lane_fail(lane, PLAIT_ERR_PROTOCOL, "its handshake is malformed or not proved");
    }
    free(packet.data);
}

size_t plait_handshake_on_input(plait_lane_t *lane, const uint8_t *data, size_t length)
{
    plait_prefix_t prefix;

    if (length < sizeof prefix) {
        return sizeof prefix;
    }
    prefix = *(const plait_prefix_t *)data;
    connect_of(lane)->handshake->replied = true;
    if (prefix.magic != PLAIT_WIRE_MAGIC) {
        plait_lane_fail(lane, PLAIT_ERR_PROTOCOL, "what answers there is not Plait");
    } else if (prefix.version != PLAIT_WIRE_VERSION) {
        on_mismatch(lane, prefix.version);
    } else if (prefix.length < sizeof prefix || prefix.length > PLAIT_MAX_FRAME) {
        plait_lane_fail(lane, PLAIT_ERR_PROTOCOL, "its handshake has an impossible length");
    } else if (prefix.length <= length) {
        take(lane, (plait_bytes_t){data, prefix.length});
    }
    return lane->state != PLAIT_LANE_CLOSED ? prefix.length : length;
}

void plait_handshake_on_writable(plait_uct_lane_t *uct)
{
    plait_lane_t *lane = uct->owner;

    if (!plait_secure_resume(lane)) {
        return;
    }
    plait_lane_set_blocked(lane, false);
    if (lane->state == PLAIT_LANE_LIVE) {
        plait_session_wake(lane->session);
    } else if (lane->state == PLAIT_LANE_DIALLING) {
        plait_handshake_hello(lane);
    } else if (lane->state != PLAIT_LANE_CLOSED) {
        plait_lane_flush(lane);
    }
}
