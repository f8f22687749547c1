/* Agreeing whether a lane is encrypted, making its keys, and passing its input through TLS.
 *
 * SECURE is the last that its sender says in the clear. Either end may say it first, and the other
 * must follow. An end that wants TLS takes nothing else, so nobody can talk it down. A dialler that
 * can do without asks with PLAIN, unless its lane stays on the host. */
#include "core/connect/secure.h"
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/tls/tls.h"
#include "core/wire/packet.h"

/* An acceptor spends about 0.2 ms on a key exchange before it knows who asks. Each counts against
 * the dialler's address until it proves to be a peer's, or is forgiven. */
#define ACCOUNTS 32
#define FORGIVEN_NS (40 * PLAIT_MS)
#define MAX_DEBT_NS (PLAIT_MAX_STRANGERS * FORGIVEN_NS)

/* Of records before a lane is live. Empty ones and key updates would otherwise have no end. */
#define MAX_OPENING (2 * PLAIT_MAX_FRAME)

#define SECURE_SIZE (sizeof(plait_prefix_t) + sizeof(plait_field_t) + 2 * sizeof(plait_secret_t))

/* What a worker has from its first key exchange on. */
struct plait_secure {
    uint64_t clear_at[2][ACCOUNTS]; /* when all is forgiven: to diallers without a pass, and with */
    bool told_of_override;
    plait_tls_room_t room;
};

static bool is_loopback(const plait_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

/* By what this end's own kernel or transport says, and nothing that a peer does. */
static bool leaves_host(const plait_lane_t *lane)
{
    const plait_uct_lane_t *uct = lane->uct;
    const plait_iface_t *iface = lane->iface;

    if (uct->remote.any.sa_family == AF_INET) {
        return !is_loopback(&uct->remote) &&
               uct->remote.v4.sin_addr.s_addr != uct->local.v4.sin_addr.s_addr;
    }
    if (uct->remote.any.sa_family == AF_INET6) {
        return !is_loopback(&uct->remote) &&
               !IN6_ARE_ADDR_EQUAL(&uct->remote.v6.sin6_addr, &uct->local.v6.sin6_addr);
    }
    for (unsigned i = 0; i < iface->device_count; i++) {
        if (strcmp(iface->devices[i].name, uct->device) == 0) {
            return (iface->devices[i].flags & PLAIT_UCT_DEVICE_HOST_ONLY) == 0;
        }
    }
    return true;
}

static bool wants_tls(const plait_lane_t *lane)
{
    plait_encrypt_t choice = lane->iface->worker->settings->encrypt;

    return choice == PLAIT_ENCRYPT_YES || (choice == PLAIT_ENCRYPT_AUTO && leaves_host(lane));
}

static bool has_nothing_to_agree(const plait_lane_t *lane)
{
    return connect_of(lane)->handshake->privacy == PLAIT_PRIVACY_SETTLED ||
           !plait_component_can_encrypt(lane->iface->component);
}

static void fail(plait_lane_t *lane, plait_status_t why, const char *reason)
{
    if (lane->state == PLAIT_LANE_ARRIVED) {
        plait_admit_complain(lane, reason);
    }
    plait_lane_fail(lane, why, reason);
}

static void say(plait_lane_t *lane, plait_packet_kind_t kind, plait_privacy_t next)
{
    uint8_t bytes[sizeof(plait_prefix_t)];

    connect_of(lane)->handshake->privacy = next;
    plait_handshake_send(lane, bytes, plait_packet_begin(bytes, sizeof bytes, kind).length);
}

/* ---- The ration ----
 *
 * A dialler that knows the acceptor's context, or the shared key, shows a pass and draws on other
 * accounts, so strangers cannot use up the ration of peers. A pass opens nothing else, and so may
 * cross in the clear. */

static plait_secret_t pass_of(const plait_secret_t *known)
{
    static const char purpose[] = "plait pass";

    return plait_secret_hash(known, (const uint8_t *)purpose, sizeof purpose - 1);
}

static plait_secret_t pass_of_context(uint64_t id)
{
    plait_secret_t known = {0};

    memcpy(known.bytes, &id, sizeof id);
    return pass_of(&known);
}

static void get_key_passes(const plait_lane_t *lane, plait_keys_t *passes)
{
    plait_auth_keys(plait_lane_auth(lane), passes);
    for (unsigned i = 0; i < passes->count; i++) {
        passes->items[i] = pass_of(&passes->items[i]);
    }
}

static void add_passes(const plait_lane_t *lane, plait_packet_t *packet)
{
    const plait_peer_t *peer = lane->session->ep->peer;
    plait_keys_t passes = {.count = 1};

    if (peer != NULL) {
        passes.items[0] = pass_of_context(peer->context);
    } else {
        get_key_passes(lane, &passes);
    }
    if (passes.count > 0) {
        plait_packet_add(packet, PLAIT_FIELD_PASS, passes.items,
                         passes.count * sizeof *passes.items);
    }
}

static bool has_pass(const plait_lane_t *lane, plait_bytes_t fields)
{
    plait_secret_t own = pass_of_context(lane->iface->worker->context->id);
    plait_secret_t shown[2];
    plait_keys_t passes;

    plait_field_read(plait_fields_find(fields, PLAIT_FIELD_PASS), shown, sizeof shown);
    get_key_passes(lane, &passes);
    return plait_secret_equal(&own, &shown[0]) || plait_keys_have(&passes, &shown[0]) ||
           plait_keys_have(&passes, &shown[1]);
}

static bool charge(plait_lane_t *lane, plait_bytes_t fields)
{
    const plait_worker_t *worker = lane->iface->worker;
    plait_wire_origin_t origin = plait_origin_of(&lane->uct->remote);
    plait_secret_t hash =
        plait_secret_hash(&connect_of(worker)->secret, origin.ip, sizeof origin.ip);
    uint64_t *clear_at =
        &connect_of(worker)->secure->clear_at[has_pass(lane, fields)][hash.bytes[0] % ACCOUNTS];
    uint64_t now = plait_clock();

    if (plait_excess(*clear_at, now) >= MAX_DEBT_NS) {
        return false;
    }
    *clear_at = plait_max(*clear_at, now) + FORGIVEN_NS;
    connect_of(lane)->handshake->account = clear_at;
    return true;
}

void plait_secure_admitted(plait_lane_t *lane)
{
    uint64_t *clear_at = connect_of(lane)->handshake->account;

    if (clear_at != NULL) {
        *clear_at = plait_excess(*clear_at, FORGIVEN_NS);
    }
}

/* ---- The key exchange ---- */

/* On false the lane has failed. */
static bool begin_exchange(plait_lane_t *lane)
{
    plait_worker_t *worker = lane->iface->worker;
    bool dials = lane->state == PLAIT_LANE_GREETING;

    if ((connect_of(worker)->secure == NULL &&
         (connect_of(worker)->secure = calloc(1, sizeof *connect_of(worker)->secure)) == NULL) ||
        (connect_of(lane)->handshake->exchange = plait_tls_exchange_create(dials)) == NULL) {
        fail(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
        return false;
    }
    return true;
}

static void end_exchange(plait_lane_t *lane, plait_tls_turn_t *turn)
{
    plait_worker_t *worker = lane->iface->worker;
    plait_handshake_t *handshake = connect_of(lane)->handshake;

    plait_tls_exchange_free(handshake->exchange);
    handshake->exchange = NULL;
    handshake->privacy = PLAIT_PRIVACY_SETTLED;
    memcpy(handshake->binding, turn->binding, sizeof handshake->binding);
    plait_lane_encrypt(
        lane, plait_tls_create(lane->ops, lane->uct, &connect_of(worker)->secure->room, turn));
    if (lane->tls == NULL) {
        fail(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
        return;
    }
    if (worker->settings->encrypt == PLAIT_ENCRYPT_NO &&
        !connect_of(worker)->secure->told_of_override) {
        connect_of(worker)->secure->told_of_override = true;
        plait_log(&worker->settings->log, PLAIT_UCT_LOG_WARN,
                  "encrypting a lane despite PLAIT_ENCRYPT=n, which takes effect only if the peer "
                  "has it too");
    }
    if (lane->state == PLAIT_LANE_GREETING) {
        plait_handshake_hello(lane);
    }
}

/* Damage on the way is like any broken connection: the next dial may well succeed. */
static void fail_exchange(plait_lane_t *lane, plait_status_t status, const char *detail)
{
    char reason[PLAIT_UCT_TEXT_SIZE];
    plait_text_t text = plait_text(reason, sizeof reason);

    plait_text_add(&text, "%s%s",
                   status == PLAIT_ERR_PROTOCOL ? "its TLS handshake is damaged"
                   : status == PLAIT_ERR_SYSTEM
                       ? "OpenSSL here is shut down, or set against this TLS"
                       : "memory ran out",
                   detail);
    fail(lane, status == PLAIT_ERR_PROTOCOL ? PLAIT_ERR_RESET : status, reason);
}

/* This end's SECURE goes in front of its first flight, unless it has gone already. */
static PLAIT_APART void step(plait_lane_t *lane, plait_bytes_t *input)
{
    plait_handshake_t *handshake = connect_of(lane)->handshake;
    uint8_t bytes[SECURE_SIZE + PLAIT_TLS_FLIGHT];
    char detail[PLAIT_UCT_TEXT_SIZE / 2];
    plait_text_t error = plait_text(detail, sizeof detail);
    plait_packet_t secure = plait_packet_begin(bytes, SECURE_SIZE, PLAIT_PACKET_SECURE);

    if (lane->state == PLAIT_LANE_GREETING && !handshake->said_secure) {
        add_passes(lane, &secure);
    }
    size_t lead = handshake->said_secure ? 0 : secure.length;
    plait_tls_turn_t turn = {.flight = bytes + lead, .error = &error};
    plait_status_t status = !plait_lane_has_unsent_packet(lane) || input->length == 0
                                ? plait_tls_exchange_step(handshake->exchange, input, &turn)
                                : PLAIT_ERR_PROTOCOL; /* it answers what it cannot have read */

    if (status == PLAIT_OK) {
        end_exchange(lane, &turn);
    } else if (status != PLAIT_PENDING) {
        fail_exchange(lane, status, detail);
    } else if (turn.flight_length > 0) {
        handshake->said_secure = true;
        plait_handshake_send(lane, bytes, lead + turn.flight_length);
    }
}

/* ---- Agreeing ---- */

static void offer_tls(plait_lane_t *lane)
{
    if (begin_exchange(lane)) {
        step(lane, &(plait_bytes_t){(const uint8_t *)"", 0});
    }
}

/* A port on this host may be a proxy's, whose other end wants TLS. Of all that precedes the answer,
 * only a greeting is the application's, and with a shared key that comes later. */
static bool must_ask(const plait_lane_t *lane)
{
    const plait_session_t *session = lane->session;

    return leaves_host(lane) ||
           (session->ep->peer == NULL && connect_of(session)->cm->greeting_length > 0 &&
            !plait_lane_auth(lane)->required);
}

bool plait_secure_settle(plait_lane_t *lane)
{
    if (has_nothing_to_agree(lane)) {
        return true;
    }
    if (wants_tls(lane)) {
        offer_tls(lane);
    } else if (must_ask(lane)) {
        say(lane, PLAIT_PACKET_PLAIN, PLAIT_PRIVACY_ASKED);
    } else {
        return true;
    }
    return false;
}

static void on_secure(plait_lane_t *lane, plait_bytes_t fields)
{
    connect_of(lane)->handshake->privacy = PLAIT_PRIVACY_EXCHANGING;
    if (lane->state != PLAIT_LANE_ARRIVED) {
        if (connect_of(lane)->handshake->exchange == NULL) {
            offer_tls(lane);
        }
    } else if (begin_exchange(lane) && !charge(lane, fields)) {
        plait_admit_complain(lane, "too many key exchanges have come to nothing");
        plait_handshake_refuse(lane, PLAIT_ERR_BUSY, 0);
    }
}

bool plait_secure_intercept(plait_lane_t *lane, plait_bytes_t packet)
{
    unsigned kind =
        ((const plait_prefix_t *)plait_bytes_take(&packet, sizeof(plait_prefix_t)))->kind;
    plait_handshake_t *handshake = connect_of(lane)->handshake;
    bool asked = handshake->privacy == PLAIT_PRIVACY_ASKED;
    bool accepts = lane->state == PLAIT_LANE_ARRIVED;

    if (has_nothing_to_agree(lane)) {
        return false;
    }
    if (lane->state == PLAIT_LANE_DIALLING) {
        fail(lane, PLAIT_ERR_PROTOCOL, "it spoke before it was dialled");
    } else if (kind == PLAIT_PACKET_SECURE) {
        on_secure(lane, packet);
    } else if (!accepts && handshake->said_secure && kind == PLAIT_PACKET_REFUSE) {
        fail(lane, PLAIT_ERR_BUSY, "it is rationing key exchanges, since strangers ask for many");
    } else if (handshake->said_secure || (asked && kind != PLAIT_PACKET_PLAIN)) {
        fail(lane, PLAIT_ERR_PROTOCOL,
             "it went on in the clear, which no Plait does: something is tampering with the path");
    } else if (accepts && wants_tls(lane)) {
        handshake->said_secure = true;
        say(lane, PLAIT_PACKET_SECURE, PLAIT_PRIVACY_OPEN);
    } else if (accepts && kind == PLAIT_PACKET_PLAIN) {
        say(lane, PLAIT_PACKET_PLAIN, PLAIT_PRIVACY_SETTLED);
    } else {
        handshake->privacy = PLAIT_PRIVACY_SETTLED;
        if (asked) {
            plait_handshake_hello(lane);
        }
        return asked;
    }
    return true;
}

plait_secret_t plait_secure_bind(const plait_lane_t *lane, const plait_secret_t *secret)
{
    return plait_lane_is_encrypted(lane)
               ? plait_secret_hash(secret, connect_of(lane)->handshake->binding,
                                   sizeof connect_of(lane)->handshake->binding)
               : *secret;
}

/* ---- The bytes ---- */

static void refuse_record(plait_lane_t *lane)
{
    static const char reason[] = "a TLS record failed its check: the path has altered its bytes";
    char name[PLAIT_EP_NAME_SIZE];

    if (lane->state == PLAIT_LANE_LIVE) {
        plait_worker_warn(lane->iface->worker, "closing the lane over %s to %s: %s",
                          lane->uct->device, plait_ep_name(lane->session->ep, name), reason);
    }
    fail(lane, PLAIT_ERR_RESET, reason);
}

static void take_record(plait_lane_t *lane, plait_bytes_t *input)
{
    size_t offered = input->length;
    plait_bytes_t data;
    plait_status_t status = plait_tls_read(lane->tls, input, &data);

    if (connect_of(lane)->handshake != NULL &&
        (connect_of(lane)->handshake->opened += offered - input->length) > MAX_OPENING) {
        fail(lane, PLAIT_ERR_PROTOCOL, "its handshake has no end");
    } else if (status == PLAIT_ERR_AUTH) {
        refuse_record(lane);
    } else if (status != PLAIT_OK) {
        fail(lane, status, "memory ran out");
    } else if (data.length > 0) {
        plait_lane_deliver_opened(lane, data);
    }
}

PLAIT_APART bool plait_secure_deliver(plait_lane_t *lane, plait_bytes_t input)
{
    while (input.length > 0 && lane->state != PLAIT_LANE_CLOSED) {
        if (plait_lane_is_encrypted(lane)) {
            take_record(lane, &input);
        } else if (connect_of(lane)->handshake == NULL ||
                   connect_of(lane)->handshake->privacy == PLAIT_PRIVACY_SETTLED) {
            return plait_lane_deliver(lane, input.data, input.length);
        } else if (connect_of(lane)->handshake->privacy == PLAIT_PRIVACY_EXCHANGING) {
            step(lane, &input);
        } else {
            plait_bytes_take(&input, plait_lane_take_unit(lane, input.data, input.length));
        }
    }
    return lane->state != PLAIT_LANE_CLOSED;
}

bool plait_secure_resume(plait_lane_t *lane)
{
    plait_status_t status = lane->state != PLAIT_LANE_CLOSED && plait_lane_is_encrypted(lane)
                                ? plait_tls_resume(lane->tls)
                                : PLAIT_OK;

    if (status < PLAIT_OK) {
        fail(lane, status, "memory ran out");
    }
    return status == PLAIT_OK;
}
