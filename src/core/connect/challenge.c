/* Proving the shared key, on every lane, before anything else is said on it.
 *
 * KNOCK and CHALLENGE each bring a nonce, which is mixed into the key that seals all later packets.
 * So CHALLENGE shows the dialler, and HELLO the acceptor, that a holder of the key is there now,
 * and no packet is of use on another lane. KNOCK is sealed too, although it can be replayed: a
 * stranger who has recorded nothing then gets nothing to test guesses against. */
#include "core/connect/connect.h"
#include "core/connect/secure.h"

#define PACKET_SIZE 160

_Static_assert(sizeof(plait_prefix_t) + 4 * sizeof(plait_field_t) + sizeof(plait_wire_dial_t) +
                       3 * sizeof(plait_secret_t) <=
                   PACKET_SIZE,
               "DIAL, NONCE and two seals fit");

static const char lacks_key[] =
    "it has no key; set PLAIT_AUTH_KEY_FILE there too, to a copy of this side's file";
static const char wants_key[] =
    "it requires a key; set PLAIT_AUTH_KEY_FILE here too, to a copy of its file";
static const char other_key[] =
    "it has a different key; PLAIT_AUTH_KEY_FILE must name copies of one file on both sides";
static const char other_key_or_relay[] =
    "it has a different key, or TLS is intercepted; PLAIT_AUTH_KEY_FILE must name copies of one "
    "file on both sides";
static const char unproved[] =
    "it did not prove the key of PLAIT_AUTH_KEY_FILE; its handshake is replayed, forged or damaged";

/* The context's keys, in the form that proves them on this lane. The caller wipes them. */
static void get_keys(const plait_lane_t *lane, plait_keys_t *keys)
{
    plait_auth_keys(plait_lane_auth(lane), keys);
    for (unsigned i = 0; i < keys->count; i++) {
        keys->items[i] = plait_secure_bind(lane, &keys->items[i]);
    }
}

/* The key that fits becomes the lane's seal. */
static bool unseal_with_any(plait_lane_t *lane, plait_packet_t *packet, const plait_keys_t *keys)
{
    for (unsigned i = 0; i < keys->count; i++) {
        if (plait_packet_unsign(packet, &keys->items[i])) {
            connect_of(lane)->handshake->seal = keys->items[i];
            return true;
        }
    }
    return false;
}

/* A KNOCK has a seal for each of the dialler's keys, one over the other. */
bool plait_challenge_unseal(plait_lane_t *lane, plait_packet_t *packet)
{
    plait_keys_t keys;

    if (connect_of(lane)->handshake->challenged) {
        return plait_packet_unsign(packet, &connect_of(lane)->handshake->seal);
    }
    if (lane->state != PLAIT_LANE_ARRIVED) {
        return unseal_with_any(lane, packet, &connect_of(lane)->handshake->knocked);
    }
    get_keys(lane, &keys);
    bool sealed = unseal_with_any(lane, packet, &keys) ||
                  (plait_packet_drop_proof(packet) && unseal_with_any(lane, packet, &keys));

    explicit_bzero(&keys, sizeof keys);
    return sealed;
}

static const char *mismatch(const plait_lane_t *lane)
{
    return plait_lane_is_encrypted(lane) ? other_key_or_relay : other_key;
}

static void take_nonce(plait_lane_t *lane, const plait_heard_t *heard)
{
    plait_secret_t nonce;

    plait_field_read(plait_fields_find(heard->fields, PLAIT_FIELD_NONCE), &nonce, sizeof nonce);
    connect_of(lane)->handshake->seal =
        plait_secret_hash(&connect_of(lane)->handshake->seal, nonce.bytes, sizeof nonce.bytes);
    connect_of(lane)->handshake->challenged = true;
}

/* Seals the packet with each key, and then mixes its nonce into them. */
static void send_nonce(plait_lane_t *lane, plait_packet_kind_t kind, plait_secret_t *keys,
                       unsigned count)
{
    uint8_t bytes[PACKET_SIZE];
    plait_packet_t packet = plait_packet_begin(bytes, sizeof bytes, kind);
    plait_secret_t nonce = plait_random_secret(&lane->iface->worker->random);

    plait_packet_add(&packet, PLAIT_FIELD_DIAL, &connect_of(lane)->handshake->dial,
                     sizeof connect_of(lane)->handshake->dial);
    plait_packet_add(&packet, PLAIT_FIELD_NONCE, &nonce, sizeof nonce);
    for (plait_secret_t *key = keys; key < keys + count; key++) {
        plait_packet_sign(&packet, key);
        *key = plait_secret_hash(key, nonce.bytes, sizeof nonce.bytes);
    }
    plait_handshake_send(lane, packet.data, packet.length);
}

/* ---- The dialler ---- */

void plait_challenge_knock(plait_lane_t *lane)
{
    const plait_ep_t *ep = lane->session->ep;
    plait_keys_t *keys = &connect_of(lane)->handshake->knocked;

    get_keys(lane, keys);
    connect_of(lane)->handshake->dial.to = ep->peer != NULL ? ep->peer->id : 0;
    connect_of(lane)->handshake->dial.nonce = plait_random_id(&ep->worker->random);
    send_nonce(lane, PLAIT_PACKET_KNOCK, keys->items, keys->count);
}

/* A worker has the same keys on every path, so no other can do better than one that led to it. Once
 * it has proved the key, whoever fails to may be someone else. */
static void give_up(plait_lane_t *lane, const plait_heard_t *heard, const char *reason)
{
    plait_session_t *session = lane->session;

    if (session->state != PLAIT_SESSION_JOINED && !connect_of(session)->answered &&
        (connect_of(lane)->handshake->dial.to == 0 ||
         connect_of(lane)->handshake->dial.to == heard->dial.from)) {
        plait_session_end(session, PLAIT_ERR_AUTH, "%s", reason);
    } else {
        plait_lane_fail(lane, PLAIT_ERR_AUTH, reason);
    }
}

static bool hear_acceptor(plait_lane_t *lane, const plait_heard_t *heard)
{
    bool keyed = plait_lane_auth(lane)->required;
    bool knocking = keyed && !connect_of(lane)->handshake->challenged;
    int refusal = heard->kind == PLAIT_PACKET_REFUSE ? heard->dial.status : PLAIT_OK;

    if (knocking && heard->sealed && heard->kind == PLAIT_PACKET_CHALLENGE) {
        take_nonce(lane, heard);
        plait_handshake_hello(lane);
    } else if (refusal == PLAIT_ERR_AUTH && !connect_of(lane)->handshake->challenged) {
        give_up(lane, heard, keyed ? mismatch(lane) : wants_key);
    } else if (knocking && refusal == PLAIT_ERR_UNSUPPORTED) {
        give_up(lane, heard, lacks_key);
    } else if (knocking ? refusal != PLAIT_ERR_RESTARTED : keyed && !heard->sealed) {
        give_up(lane, heard, unproved);
    } else {
        return false;
    }
    return true;
}

/* ---- The acceptor ---- */

static void turn_away(plait_lane_t *lane, plait_status_t why, const char *reason)
{
    if (reason != NULL) {
        plait_admit_complain(lane, reason);
    }
    connect_of(lane)->handshake->challenged = false; /* nothing is sealed for a stranger */
    plait_handshake_refuse(lane, why, 0);
}

/* Any KNOCK, and a HELLO that lacks a seal which it needs. */
static void hear_dialler(plait_lane_t *lane, const plait_heard_t *heard)
{
    if (!plait_admit_address(lane, &heard->dial)) {
        turn_away(lane, PLAIT_ERR_RESTARTED, NULL);
    } else if (!plait_lane_auth(lane)->required) {
        turn_away(lane, PLAIT_ERR_UNSUPPORTED, wants_key);
    } else if (connect_of(lane)->handshake->challenged) {
        turn_away(lane, PLAIT_ERR_AUTH, unproved);
    } else if (heard->kind != PLAIT_PACKET_KNOCK) {
        turn_away(lane, PLAIT_ERR_AUTH, lacks_key);
    } else if (!heard->sealed) {
        turn_away(lane, PLAIT_ERR_AUTH, mismatch(lane));
    } else {
        take_nonce(lane, heard);
        send_nonce(lane, PLAIT_PACKET_CHALLENGE, &connect_of(lane)->handshake->seal, 1);
    }
}

bool plait_challenge_intercept(plait_lane_t *lane, const plait_heard_t *heard)
{
    bool trusted = !plait_lane_auth(lane)->required ||
                   (connect_of(lane)->handshake->challenged && heard->sealed);

    if (lane->state == PLAIT_LANE_GREETING &&
        heard->dial.echo == connect_of(lane)->handshake->dial.nonce) {
        return hear_acceptor(lane, heard);
    }
    if (lane->state == PLAIT_LANE_ARRIVED &&
        (heard->kind == PLAIT_PACKET_KNOCK || (heard->kind == PLAIT_PACKET_HELLO && !trusted))) {
        hear_dialler(lane, heard);
        return true;
    }
    if (!trusted) {
        plait_lane_fail(lane, PLAIT_ERR_PROTOCOL, unproved);
    }
    return !trusted;
}
