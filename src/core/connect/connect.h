/* What the files of this layer share, and what worker/ wires to the components and to link/. */
#ifndef PLAIT_CORE_CONNECT_CONNECT_H
#define PLAIT_CORE_CONNECT_CONNECT_H

#include "core/connect/change.h"
#include "core/connect/doubt.h"
#include "core/connect/outage.h"
#include "core/connect/path.h"
#include "core/connect/peer.h"
#include "core/wire/packet.h"

#define PLAIT_MAX_STRANGERS 1024 /* lanes that have not said HELLO; the oldest makes way */
#define PLAIT_MAX_REQUESTS 16384 /* clients that the application has not answered */

/* What a session made through a listener has besides. */
typedef struct plait_cm_end {
    plait_iface_t *iface;
    plait_listener_t *listener; /* on the server */
    /* The other worker that has accepted it there, if any. This session only passes that on. */
    plait_peer_t *acceptor;
    plait_sockaddr_t local;
    plait_sockaddr_t remote;
    size_t greeting_length;
    uint8_t greeting[];
} plait_cm_end_t;

static inline const plait_peer_t *plait_session_referral(const plait_session_t *session)
{
    return connect_of(session)->cm != NULL ? connect_of(session)->cm->acceptor : NULL;
}

/* How far the two ends are in agreeing on encryption. */
typedef enum PLAIT_SMALL plait_privacy {
    PLAIT_PRIVACY_OPEN,
    PLAIT_PRIVACY_ASKED,      /* this end has said PLAIN */
    PLAIT_PRIVACY_EXCHANGING, /* the other has said SECURE, so TLS follows */
    PLAIT_PRIVACY_SETTLED
} plait_privacy_t;

/* What a lane needs only until it is live. */
typedef struct plait_handshake {
    plait_lane_t *lane;
    plait_timer_t patience; /* with a stranger */
    uint64_t spoke_in;      /* the progress round in which this end last sent a packet */
    plait_wire_dial_t dial; /* as this end sends it */
    plait_secret_t key;
    plait_keys_t knocked; /* a dialler's shared keys, with its nonce mixed in */
    plait_secret_t seal;  /* the shared key, with the nonces so far mixed in */
    bool challenged;      /* both are */
    bool replied;         /* the other end's process has said something */
    bool owes_offer;      /* the other end may lack this worker's latest offer */
    char remote_device[PLAIT_NAME_SIZE];
    plait_privacy_t privacy;
    bool said_secure;
    struct plait_tls_exchange *exchange;
    uint8_t binding[PLAIT_HMAC_SIZE]; /* of an encrypted lane */
    uint64_t *account;                /* that has paid for its key exchange */
    size_t opened;                    /* bytes of records so far */
} plait_handshake_t;

static inline void plait_handshake_send(plait_lane_t *lane, const uint8_t *packet, size_t length)
{
    connect_of(lane)->handshake->spoke_in = lane->iface->worker->round;
    plait_lane_send_packet(lane, packet, length);
}

/* Moves a closed lane or an unused listener to the worker's list of those. */
static inline void plait_connect_reap_later(plait_worker_t *worker, plait_list_t *list,
                                            plait_list_t *link)
{
    plait_list_move(list, link);
    connect_of(worker)->needs_reap = true;
}

/* session.c */

/* NULL without memory. */
plait_session_t *plait_session_create(plait_ep_t *ep, plait_session_state_t state);

/* Makes the slots and paths of the endpoint's configuration. False without memory. */
bool plait_session_configure(plait_session_t *session);

/* endpoint.c: adds what the session's lanes of one transport have carried. */
void plait_session_count(const plait_session_t *session, const plait_iface_t *iface,
                         plait_counters_t *sum);

/* end.c */
void plait_session_on_violation(plait_session_t *session, const char *reason);

/* lane.c */

/* NULL without memory. It has no channel yet. */
plait_lane_t *plait_lane_create(plait_iface_t *iface, plait_lane_state_t state);
void plait_lane_set_state(plait_lane_t *lane, plait_lane_state_t state);

/* Makes a lane that is in no slot inert. Its channel is closed when the worker next reaps. */
void plait_lane_close(plait_lane_t *lane, bool deliver);
void plait_lane_free(plait_lane_t *lane);

/* failover.c */

/* Closes a lane in any state, and draws the consequences for its path and session. */
void plait_lane_fail(plait_lane_t *lane, plait_status_t why, const char *reason);

/* Tells the log what has become of a lane that stays live. */
void plait_lane_announce(const plait_lane_t *lane, const char *state, const char *reason);

/* Puts a lane into its slot, in place of any older one. */
void plait_lane_join(plait_lane_t *lane);
void plait_lane_on_heard(plait_lane_t *lane);
void plait_lane_on_ack(plait_lane_t *lane, unsigned flags);
bool plait_lane_on_down(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body);

/* rails.c */

/* Brings the session's sets of lanes in line with its live ones. */
void plait_rails_review(plait_session_t *session);
bool plait_rails_on_near(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body);

/* peer_rows.c */
void plait_stat_add_session(plait_session_t *session);
void plait_stat_remove_session(plait_session_t *session);
void plait_stat_remove_lane(const plait_session_t *session, plait_stat_row_t *row);

/* The counters of a lane that has just taken its slot. Without memory for them the session ends. */
plait_counters_t *plait_stat_lane_up(plait_lane_t *lane);
void plait_stat_lane_down(const plait_lane_t *lane, plait_status_t why, const char *reason);

/* supervise.c */
void plait_supervise(plait_timer_t *timer);

/* Data is on its way, so silence would mean something. */
void plait_supervise_traffic(plait_session_t *session);

/* challenge.c: what a shared key adds to the handshake */

/* A handshake packet, as far as every kind is read alike. */
typedef struct plait_heard {
    unsigned kind;
    bool sealed; /* by a holder of the shared key; `packet` and `fields` leave the seal out */
    plait_wire_dial_t dial;
    plait_bytes_t packet;
    plait_bytes_t fields;
} plait_heard_t;

void plait_challenge_knock(plait_lane_t *lane);

/* Takes the seal off the peer's next packet, if it is the right one. */
bool plait_challenge_unseal(plait_lane_t *lane, plait_packet_t *packet);

/* Deals with a packet, unless it is one that the rest of the handshake may believe. */
bool plait_challenge_intercept(plait_lane_t *lane, const plait_heard_t *heard);

static inline plait_auth_t *plait_lane_auth(const plait_lane_t *lane)
{
    return &lane->iface->worker->context->auth;
}

/* handshake.c */

/* Speaks first on a dialled lane, and again once it is encrypted or has been challenged. */
void plait_handshake_hello(plait_lane_t *lane);

/* A component's report, and link/'s hook. */
void plait_handshake_on_writable(plait_uct_lane_t *uct);
size_t plait_handshake_on_input(plait_lane_t *lane, const uint8_t *data, size_t length);

/* Sends ACCEPT or CONFIRM, which give the peer this end's secret. */
void plait_handshake_answer(plait_lane_t *lane, plait_packet_kind_t kind);

/* Sends REFUSE, and closes the lane. */
void plait_handshake_refuse(plait_lane_t *lane, plait_status_t why, uint64_t incarnation);

/* Whether the settings let data use the device that a routed channel happens to run over. */
bool plait_handshake_is_usable(const plait_lane_t *lane);

/* Whether this side's HELLO asks for a session, instead of naming one that the peer has. */
static inline bool plait_handshake_is_first(const plait_session_t *session)
{
    return session->state != PLAIT_SESSION_JOINED &&
           (session->ep->addressed || session->ep->origin == PLAIT_EP_CLIENT);
}

/* admit.c: the acceptor's half */
bool plait_admit_lane(plait_uct_host_t *host, plait_uct_lane_t *uct,
                      plait_uct_listener_t *listener);
void plait_admit_hello(plait_lane_t *lane, const plait_heard_t *heard);

/* Addresses this end's packets to the dialler. False if that was looking for another worker. */
bool plait_admit_address(plait_lane_t *lane, const plait_wire_dial_t *theirs);

/* Tells the log why a stranger was turned away. */
void plait_admit_complain(const plait_lane_t *lane, const char *reason);

/* Whether the session has this slot, and the lane's channel can serve in it. */
bool plait_admit_fits(const plait_lane_t *lane, unsigned slot);

/* Answers a lane whose session may go ahead. */
void plait_admit_answer(plait_lane_t *lane);

/* listener.c */

struct plait_listener {
    plait_worker_t *worker;
    plait_list_t link;
    unsigned refs;                       /* the application, lanes and sessions */
    plait_request_callback_t on_request; /* NULL once the application has destroyed it */
    void *user;
    plait_sockaddr_t sockaddr;
    plait_uct_listener_t *ports[PLAIT_MAX_COMPONENTS]; /* one for each CM */
};

void plait_listener_ref(plait_listener_t *listener);
void plait_listener_unref(plait_listener_t *listener);
void plait_listener_reap(plait_list_t *link);
void plait_listeners_destroy_all(plait_worker_t *worker);

/* A socket address, as a handshake carries it. */
plait_wire_origin_t plait_origin_of(const plait_sockaddr_t *sockaddr);

/* The next open CM, or NULL. */
plait_iface_t *plait_cm_next(plait_iface_t *after);

/* The first open CM, if the application's socket address is valid. Sets the last error. */
plait_status_t plait_cm_first(plait_worker_t *worker, const plait_sockaddr_t *sockaddr,
                              plait_iface_t **iface);

/* request.c */
void plait_requests_reject_all(plait_worker_t *worker);

/* Makes the session of a new client, and asks the application. Returns why not otherwise. */
plait_status_t plait_listener_ask(plait_lane_t *lane, plait_peer_t *peer, plait_bytes_t greeting,
                                  plait_session_t **session);

typedef struct plait_acceptance {
    const plait_worker_t *worker;
    uint64_t token;
    plait_secret_t secret;
    uint8_t *offer; /* another worker's, copied since it may change; the answer frees it */
    size_t offer_length;
} plait_acceptance_t;

/* Accepting takes two steps, each under one worker's lock. The first makes the endpoint, with a
 * reference. The second tells the client, and frees the request. */
plait_status_t plait_request_accept(plait_request_t *request, plait_worker_t *worker,
                                    plait_ep_t **ep);
plait_acceptance_t plait_request_acceptance(const plait_request_t *request, const plait_ep_t *ep);
void plait_request_answer(plait_request_t *request, const plait_acceptance_t *acceptance);

/* A server's endpoint to `client`, or a client's if that is NULL, with its session. Or NULL. */
plait_ep_t *plait_ep_with_cm(plait_iface_t *iface, plait_peer_t *client, uint64_t ordinal,
                             const plait_sockaddr_t *remote, plait_bytes_t greeting);

#endif
