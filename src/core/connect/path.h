/* Paths: the ways to dial a session's peer. */
#ifndef PLAIT_CORE_CONNECT_PATH_H
#define PLAIT_CORE_CONNECT_PATH_H

#include "core/connect/session.h"

/* How sure it is that a path leads to the peer, and so that a refusal there means its death. */
typedef enum PLAIT_SMALL plait_trust {
    PLAIT_TRUST_BARRED, /* it was refused while the peer lived, so a firewall bars it */
    PLAIT_TRUST_NONE,
    PLAIT_TRUST_INBOUND, /* only the peer has dialled it */
    PLAIT_TRUST_CONFIRMED
} plait_trust_t;

/* One way to dial the peer. A routed slot has several, and any other slot one. */
typedef struct plait_path {
    plait_iface_t *iface;            /* NULL through the session's CM */
    const plait_uct_device_t *local; /* NULL for any route */
    plait_lane_t *dial;
    uint64_t tried_at;
    uint64_t next_try;
    char *reason;
    uint16_t remote; /* where the device starts in the peer's offer */
    uint16_t failures;
    int8_t verdict; /* the status of the last dial since a lane was live */
    plait_trust_t trust;
    uint8_t slot; /* PLAIT_SLOT_NONE through a CM */
    bool host_only;
} plait_path_t;

/* A run of failed lanes, with nothing delivered between them. */
typedef struct plait_stall {
    uint32_t began_ms;
    uint32_t struck_ms;
    uint32_t lasted_ms;
    uint32_t acked; /* at the last failure */
    bool chunked;   /* a chunk has been stuck */
    int8_t why;     /* of the last failure, or PLAIT_OK if there is no stall */
    uint8_t strikes;
} plait_stall_t;

typedef struct plait_paths {
    uint64_t silence;        /* time without a sign of the peer, while this worker made progress */
    uint64_t checked_at;     /* when that was last counted */
    uint64_t due_at;         /* and when it was meant to be next */
    union {                  /* losing a lane clears it */
        uint64_t refused_at; /* with none: when all inbound paths were first seen refusing */
        uint64_t barred_at;  /* with a healthy one: when a path was last found barred */
    };
    uint64_t next_launch; /* staggers a race */
    plait_path_t *probe;  /* whose dial only asks whether the way back is open */
    plait_stall_t stall;
    uint16_t count;
    bool last_chance : 1;
    bool had_lane : 1;
    bool probed : 1;
    bool unanswered : 1; /* a first dial has been accepted, and then ignored for the peer timeout */
    bool has_answered : 1; /* the listener that it dials is known to have, for another session */
    plait_path_t items[];  /* best first; a client's CM comes last */
} plait_paths_t;

/* What a session moves to when an offer changes. */
typedef struct plait_renewal {
    const struct plait_peer *peer;
    plait_paths_t *paths;
    uint8_t numbers[PLAIT_MAX_LANES]; /* the new one of each slot, or PLAIT_SLOT_NONE */
} plait_renewal_t;

/* path.c */

/* The endpoint's paths to this version of its peer, which knows the present offer. Or NULL. */
plait_paths_t *plait_paths_create(const plait_ep_t *ep, const struct plait_peer *peer);

/* Gives the new paths all that the session knows of the same ones, and their dials. */
void plait_paths_inherit(plait_session_t *session, const plait_renewal_t *renewal);

/* The new path that a dialled lane belongs to, or NULL. One that is not live has none until
 * the paths have inherited. */
plait_path_t *plait_paths_successor(const plait_session_t *session, const plait_renewal_t *renewal,
                                    const plait_lane_t *lane);

/* A device has come up, so paths that were all but given up deserve another try. */
void plait_paths_hasten(plait_paths_t *paths);

/* Makes the session's paths anew for its configuration. No dial may be in flight. */
bool plait_paths_build(plait_session_t *session);
void plait_paths_free(plait_session_t *session);

/* The listener's port does not lead to the worker that accepted. */
void plait_paths_drop_cm(plait_session_t *session);

/* The device that it leads to, which is all zero through a CM. */
plait_uct_device_t plait_path_remote(const plait_session_t *session, const plait_path_t *path);
void plait_path_dial(plait_session_t *session, plait_path_t *path, uint64_t now);
void plait_path_failed(plait_session_t *session, plait_path_t *path, plait_status_t why,
                       const char *reason);

/* The path's dial is about to be cut short. A stuck handshake says more than no answer does. */
void plait_path_note_dial(plait_path_t *path, uint64_t now);
#define PLAIT_STUCK_HANDSHAKE "it went silent in the handshake; compare the MTUs on the way"

/* A lane has finished its handshake; a live lane is gone. */
void plait_paths_confirm(plait_session_t *session, const plait_lane_t *lane);
void plait_paths_lost(plait_session_t *session, plait_lane_t *lane, plait_status_t why);

/* Whether the path has led to the peer before, for any session. */
bool plait_path_has_worked(plait_session_t *session, const plait_path_t *path);

/* While a lane is healthy, tries once whether the way by which the peer came leads back to it.
 * Returns when to be called again. */
uint64_t plait_paths_probe(plait_session_t *session, uint64_t now);

/* stall.c */

/* For how long a lane may owe an answer before it counts as silent. */
uint64_t plait_stall_patience(const plait_lane_t *lane, const plait_uct_health_t *health);

static inline void plait_stall_clear(plait_paths_t *paths)
{
    paths->stall = (plait_stall_t){0};
}

/* Whether a lane has failed, and no record has been acknowledged since. */
bool plait_stall_is_on(const plait_session_t *session);

/* Takes note of what a lane has delivered. */
void plait_stall_observe(plait_lane_t *lane, const plait_uct_health_t *health);

/* A live lane has failed; the peer has dropped a first dial without answering it. */
void plait_stall_lane_lost(plait_session_t *session, plait_lane_t *lane, plait_status_t why);
void plait_stall_dial_dropped(plait_session_t *session, const plait_lane_t *dial);

/* The time by which a look is late was this worker's own absence. Dropped dials do not count it. */
void plait_stall_skip_absence(plait_session_t *session, uint64_t now);
bool plait_stall_is_hopeless(const plait_session_t *session);

/* verdict.c */

/* What the dials say of a peer with no live lane: PLAIT_OK while there is hope. */
plait_status_t plait_paths_judge(plait_session_t *session, uint64_t now);

/* Ends the session with each path's verdict in its reason. */
void plait_paths_give_up(plait_session_t *session, plait_status_t status);

/* Ends a session whose stall is hopeless. */
void plait_paths_give_up_stalled(plait_session_t *session);

#endif
