/* Paths: the ways to dial a peer, how far each is trusted, and when to try it again. */
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/connect/hotplug.h"

#define STEADY_NS (2 * PLAIT_SECOND)  /* a lane that lasted less than this was flapping */
#define HOPELESS_FAILURES 16          /* of a path that has never worked */
#define MAX_FAILURES 1000             /* that are counted */
#define HEAD_START_NS (20 * PLAIT_MS) /* for the side that dialled before; dials seldom cross */
#define NEW_RAIL_NS (500 * PLAIT_MS)  /* likewise on a new path, which many sessions get at once */
#define PROBE_NS (25 * PLAIT_MS)      /* between looks at a probe */
#define EXIT_NS (10 * PLAIT_MS)       /* in which a dying process closes all its sockets */
#define MAX_LINKS 8 /* of each side's link-only devices, whose every pair is a path */

/* Counts paths, and stores them too if there is storage. */
typedef struct builder {
    plait_path_t *items;
    unsigned count;
} builder_t;

static void add_path(builder_t *builder, plait_path_t path)
{
    if (builder->items != NULL) {
        builder->items[builder->count] = path;
    }
    builder->count++;
}

static bool is_host_only(const plait_uct_device_t *device)
{
    return (device->flags & PLAIT_UCT_DEVICE_HOST_ONLY) != 0;
}

static bool is_link_only(const plait_uct_device_t *device)
{
    return (device->flags & PLAIT_UCT_DEVICE_LINK_ONLY) != 0;
}

static bool leaves_host(const plait_iface_t *iface)
{
    for (unsigned i = 0; i < iface->device_count; i++) {
        if (iface->devices[i].address_length > 0 && !is_host_only(&iface->devices[i])) {
            return true;
        }
    }
    return false;
}

/* Nothing tells which of this side's devices shares the remote one's link, so each is tried. */
static void add_links(builder_t *builder, plait_path_t path)
{
    for (unsigned i = 0, links = 0; i < path.iface->device_count && links < MAX_LINKS; i++) {
        path.local = &path.iface->devices[i];
        if (path.local->address_length > 0 && is_link_only(path.local)) {
            add_path(builder, path);
            links++;
        }
    }
}

/* Also to a peer that seems to be on this host, since clones of one machine all seem so. */
static void add_routes(builder_t *builder, plait_path_t path, const plait_peer_t *peer)
{
    plait_uct_device_t remote;
    plait_offer_t offer;

    plait_peer_offer(peer, &offer);
    plait_bytes_t devices = plait_offer_transport(&offer, path.iface->component->name)->devices;

    for (unsigned i = 0, links = 0; i < PLAIT_UCT_MAX_DEVICES; i++) {
        path.remote = (uint16_t)(devices.data - peer->offer);
        if (!plait_offer_next_device(&devices, &remote)) {
            break;
        }
        if (!is_link_only(&remote) && !is_host_only(&remote)) {
            add_path(builder, path);
        } else if (is_link_only(&remote) && links++ < MAX_LINKS) {
            add_links(builder, path);
        }
    }
}

static void add_paths(builder_t *builder, const plait_ep_t *ep, const plait_peer_t *peer)
{
    unsigned count = ep->origin != PLAIT_EP_SELF && peer != NULL ? peer->config->lane_count : 0;

    for (unsigned slot = 0; slot < count; slot++) {
        const plait_lane_config_t *lane = &peer->config->lanes[slot];
        plait_path_t path = {.iface = plait_iface_find(ep->worker, lane->transport),
                             .trust = PLAIT_TRUST_NONE,
                             .slot = (uint8_t)slot};

        if ((lane->roles & PLAIT_LANE_ROUTED) == 0) {
            path.local = plait_hotplug_offered(path.iface, peer->ends[slot].local);
            path.remote = peer->ends[slot].remote;
            path.host_only = is_host_only(path.local);
            add_path(builder, path);
        } else if (leaves_host(path.iface)) {
            add_routes(builder, path, peer);
        }
    }
    if (ep->origin == PLAIT_EP_CLIENT) {
        add_path(builder, (plait_path_t){.trust = PLAIT_TRUST_NONE, .slot = PLAIT_SLOT_NONE});
    }
}

plait_paths_t *plait_paths_create(const plait_ep_t *ep, const plait_peer_t *peer)
{
    builder_t builder = {0};

    add_paths(&builder, ep, peer);
    plait_paths_t *paths = calloc(1, sizeof *paths + builder.count * sizeof *paths->items);

    if (paths != NULL) {
        builder = (builder_t){.items = paths->items};
        add_paths(&builder, ep, peer);
        paths->count = (uint16_t)builder.count;
    }
    return paths;
}

bool plait_paths_build(plait_session_t *session)
{
    plait_paths_t *paths = plait_paths_create(session->ep, session->ep->peer);

    if (paths == NULL) {
        return false;
    }
    plait_paths_free(session);
    connect_of(session)->paths = paths;
    return true;
}

void plait_paths_free(plait_session_t *session)
{
    for (unsigned i = 0;
         connect_of(session)->paths != NULL && i < connect_of(session)->paths->count; i++) {
        free(connect_of(session)->paths->items[i].reason);
    }
    free(connect_of(session)->paths);
    connect_of(session)->paths = NULL;
}

static bool ends_with_cm(const plait_paths_t *paths)
{
    return paths->count > 0 && paths->items[paths->count - 1].iface == NULL;
}

void plait_paths_drop_cm(plait_session_t *session)
{
    plait_paths_t *paths = connect_of(session)->paths;

    if (ends_with_cm(paths)) {
        free(paths->items[--paths->count].reason);
    }
}

/* Quick while nothing else works, and slower for a mere extra lane. */
static uint64_t back_off(const plait_session_t *session, const plait_path_t *path)
{
    uint64_t doubled = PLAIT_MS << plait_min(path->failures, 20);

    if (path->failures == 0) {
        return 0;
    }
    if (plait_session_healthy(session) == 0) {
        return plait_min(doubled, 200 * PLAIT_MS);
    }
    return path->trust <= PLAIT_TRUST_NONE && path->failures > HOPELESS_FAILURES
               ? 30 * PLAIT_SECOND
               : plait_min(10 * doubled, PLAIT_SECOND);
}

static bool wins_ties(const plait_ep_t *ep)
{
    return ep->origin == PLAIT_EP_WIREUP ? ep->worker->id < ep->peer->id
                                         : ep->origin == PLAIT_EP_CLIENT;
}

/* Both ends count upwards from the highest they have seen; the lower worker wins a tie. */
static uint64_t next_incarnation(plait_session_t *session)
{
    connect_of(session)->incarnation =
        (connect_of(session)->incarnation | 1) + 1 + wins_ties(session->ep);
    return connect_of(session)->incarnation;
}

static plait_uct_device_t remote_in(const plait_peer_t *peer, const plait_path_t *path)
{
    plait_uct_device_t device = {.name = ""};

    if (path->iface != NULL) {
        plait_bytes_t rest = {peer->offer + path->remote, peer->offer_length - path->remote};

        plait_offer_next_device(&rest, &device);
    }
    return device;
}

plait_uct_device_t plait_path_remote(const plait_session_t *session, const plait_path_t *path)
{
    return remote_in(session->ep->peer, path);
}

/* The new path between the same two addresses. With `or_sibling`, an unrouted slot's path will do.
 */
static plait_path_t *find_again(const plait_session_t *session, const plait_renewal_t *renewal,
                                const plait_path_t *old, bool or_sibling)
{
    unsigned slot = old->iface != NULL ? renewal->numbers[old->slot] : PLAIT_SLOT_NONE;
    const plait_uct_device_t was = plait_path_remote(session, old);

    for (unsigned i = 0; i < renewal->paths->count; i++) {
        plait_path_t *path = &renewal->paths->items[i];

        if (path->iface != old->iface || path->slot != slot) {
            continue;
        }
        const plait_uct_device_t is = remote_in(renewal->peer, path);

        if (path->iface == NULL ||
            (or_sibling && (renewal->peer->config->lanes[slot].roles & PLAIT_LANE_ROUTED) == 0) ||
            (path->local == old->local && strcmp(is.name, was.name) == 0 &&
             is.network == was.network && is.address_length == was.address_length &&
             memcmp(is.address, was.address, is.address_length) == 0)) {
            return path;
        }
    }
    return NULL;
}

/* A lane that works is not closed because its devices would now meet at other addresses. */
plait_path_t *plait_paths_successor(const plait_session_t *session, const plait_renewal_t *renewal,
                                    const plait_lane_t *lane)
{
    bool live = lane->state == PLAIT_LANE_LIVE;
    plait_path_t *path = find_again(session, renewal, connect_of(lane)->path, live);

    return path != NULL && (live || path->dial == lane) ? path : NULL;
}

void plait_paths_inherit(plait_session_t *session, const plait_renewal_t *renewal)
{
    plait_paths_t *old = connect_of(session)->paths;
    plait_paths_t *paths = renewal->paths;
    uint16_t count = paths->count;
    bool defers = !wins_ties(session->ep) && plait_session_healthy(session) != 0;

    memcpy(paths, old, offsetof(plait_paths_t, items));
    paths->count = count;
    paths->probe = NULL;
    if (ends_with_cm(paths) && !ends_with_cm(old)) {
        paths->count--;
    }
    for (unsigned i = 0; i < paths->count && defers; i++) {
        paths->items[i].next_try = plait_clock() + NEW_RAIL_NS;
    }
    for (plait_path_t *was = old->items; was < old->items + old->count; was++) {
        plait_path_t *path = find_again(session, renewal, was, false);

        if (path != NULL && path->dial == NULL && path->reason == NULL) {
            plait_path_t fresh = *path;

            *path = *was;
            path->remote = fresh.remote;
            path->slot = fresh.slot;
            was->reason = NULL;
            paths->probe = old->probe == was ? path : paths->probe;
        }
    }
    plait_paths_hasten(paths);
}

void plait_paths_hasten(plait_paths_t *paths)
{
    for (plait_path_t *path = paths->items; path < paths->items + paths->count; path++) {
        if (path->trust <= PLAIT_TRUST_NONE && path->failures > HOPELESS_FAILURES) {
            path->failures = HOPELESS_FAILURES / 2;
            path->next_try = 0;
        }
    }
}

void plait_path_dial(plait_session_t *session, plait_path_t *path, uint64_t now)
{
    plait_iface_t *iface = path->iface != NULL ? path->iface : connect_of(session)->cm->iface;
    const plait_uct_ops_t *ops = &iface->component->ops;
    plait_lane_t *lane = plait_lane_create(iface, PLAIT_LANE_DIALLING);
    plait_uct_reason_t reason = {""};
    plait_uct_lane_t *uct = NULL;
    const plait_uct_device_t remote = plait_path_remote(session, path);

    path->tried_at = now;
    if (lane == NULL) {
        plait_path_failed(session, path, PLAIT_ERR_NO_MEMORY, "memory ran out");
        return;
    }
    path->dial = lane;
    connect_of(lane)->path = path;
    plait_lane_assign(lane, session);
    connect_of(lane)->slot = path->slot;
    connect_of(lane)->handshake->dial.incarnation = next_incarnation(session);
    plait_list_append(&connect_of(session)->joining, &connect_of(lane)->link);
    /* Only a session that lacked the memory to follow a change has such a path. */
    if (path->local != NULL && path->local->address_length == 0) {
        plait_lane_fail(lane, PLAIT_ERR_NO_MEMORY, "memory ran out");
        return;
    }
    plait_status_t status =
        path->iface != NULL
            ? ops->connect(iface->uct, path->local, &remote, &uct, &reason)
            : ops->dial(iface->uct, &connect_of(session)->cm->remote, &uct, &reason);

    if (status == PLAIT_OK) {
        plait_lane_bind(lane, uct);
    } else {
        plait_lane_fail(lane, status, reason.text);
    }
}

static void set_verdict(plait_path_t *path, plait_status_t verdict, const char *reason)
{
    free(path->reason);
    path->verdict = (int8_t)verdict;
    path->reason = reason != NULL ? strdup(reason) : NULL;
}

void plait_path_failed(plait_session_t *session, plait_path_t *path, plait_status_t why,
                       const char *reason)
{
    plait_iface_t *next_cm = path->iface == NULL && session->state != PLAIT_SESSION_JOINED
                                 ? plait_cm_next(connect_of(session)->cm->iface)
                                 : NULL;

    if (next_cm != NULL) {
        plait_log(&session->worker->settings->log, PLAIT_UCT_LOG_INFO, "%s gives way to %s: %s",
                  connect_of(session)->cm->iface->component->name, next_cm->component->name,
                  reason);
        connect_of(session)->cm->iface = next_cm;
        return;
    }
    if (why == PLAIT_ERR_REFUSED && path->trust == PLAIT_TRUST_INBOUND &&
        plait_session_healthy(session) != 0) {
        path->trust = PLAIT_TRUST_BARRED;
        connect_of(session)->paths->barred_at = plait_clock();
    }
    if (why == PLAIT_ERR_RESET && plait_handshake_is_first(session) && path->dial != NULL &&
        path->dial->state == PLAIT_LANE_GREETING) {
        plait_stall_dial_dropped(session, path->dial);
    }
    set_verdict(path, why, reason);
    path->failures = (uint16_t)plait_min(path->failures + 1U, MAX_FAILURES);
    path->next_try = plait_max(path->tried_at + back_off(session, path), plait_clock() + PLAIT_MS);
}

void plait_path_note_dial(plait_path_t *path, uint64_t now)
{
    const plait_lane_t *dial = path->dial;

    if (dial != NULL && dial->state == PLAIT_LANE_GREETING && connect_of(dial)->silent_since != 0 &&
        now >= connect_of(dial)->silent_since + PLAIT_WATCH_NS &&
        (path->verdict == PLAIT_OK || path->verdict == PLAIT_ERR_TIMED_OUT)) {
        set_verdict(path, PLAIT_ERR_TIMED_OUT, PLAIT_STUCK_HANDSHAKE);
    }
}

static bool is_route_of(const plait_path_t *path, const plait_lane_t *lane)
{
    if (path->iface == NULL || path->slot != connect_of(lane)->slot) {
        return false;
    }
    if ((lane->session->ep->config->lanes[connect_of(lane)->slot].roles & PLAIT_LANE_ROUTED) == 0) {
        return true;
    }
    return connect_of(lane)->handshake->dial.route == PLAIT_ROUTE_PLAIN &&
           strcmp(plait_path_remote(lane->session, path).name,
                  connect_of(lane)->handshake->remote_device) == 0 &&
           (path->local == NULL || strcmp(path->local->name, lane->uct->device) == 0);
}

/* Stands for a listener's address, and is never zero. */
static uint32_t listener_key(const plait_session_t *session)
{
    static const plait_secret_t purpose = {"plait listener"};
    plait_wire_origin_t address = plait_origin_of(&connect_of(session)->cm->remote);
    plait_secret_t hash = plait_secret_hash(&purpose, (const uint8_t *)&address, sizeof address);
    uint32_t key;

    memcpy(&key, hash.bytes, sizeof key);
    return key | 1;
}

/* All sessions with one peer have the same paths, in the same order, and then any CM's. */
static uint32_t path_bit(const plait_paths_t *paths, const plait_path_t *path)
{
    return UINT32_C(1) << (path - paths->items) % PLAIT_ROSTER_PATHS;
}

bool plait_path_has_worked(plait_session_t *session, const plait_path_t *path)
{
    const plait_peer_t *peer = session->ep->peer;
    plait_paths_t *paths = connect_of(session)->paths;

    if (peer != NULL) {
        return !peer->gone && path->iface != NULL && (peer->worked & path_bit(paths, path)) != 0;
    }
    paths->has_answered =
        paths->has_answered || plait_peers_have_listener(session->worker, listener_key(session));
    return paths->has_answered;
}

void plait_paths_confirm(plait_session_t *session, const plait_lane_t *lane)
{
    plait_paths_t *paths = connect_of(session)->paths;
    uint64_t now = plait_clock();
    bool carries = connect_of(lane)->slot != PLAIT_SLOT_NONE;

    /* The listener has answered, even if the lane that it did so on came to nothing. */
    if (session->ep->origin == PLAIT_EP_CLIENT) {
        session->ep->peer->listener = listener_key(session);
    }
    if (!paths->had_lane) {
        plait_stall_clear(paths);
    }
    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];
        bool same_route = is_route_of(path, lane);

        if (same_route || (path == connect_of(lane)->path && path->iface != NULL && carries)) {
            session->ep->peer->worked |= path_bit(paths, path);
        }
        if (path == connect_of(lane)->path || (same_route && path->host_only)) {
            path->trust = PLAIT_TRUST_CONFIRMED;
        } else if (same_route && path->trust == PLAIT_TRUST_NONE) {
            path->trust = PLAIT_TRUST_INBOUND;
        }
        if (connect_of(lane)->path == NULL && !paths->had_lane) {
            path->next_try = plait_max(path->next_try, now + HEAD_START_NS);
        }
    }
}

/* The path to probe: one that the peer has dialled, unless another is known to lead back. */
static plait_path_t *doubtful_path(plait_paths_t *paths)
{
    plait_path_t *doubtful = NULL;

    for (unsigned i = paths->count; i-- > 0;) {
        if (paths->items[i].trust == PLAIT_TRUST_CONFIRMED) {
            return NULL;
        }
        doubtful = paths->items[i].trust == PLAIT_TRUST_INBOUND ? &paths->items[i] : doubtful;
    }
    return doubtful;
}

uint64_t plait_paths_probe(plait_session_t *session, uint64_t now)
{
    plait_paths_t *paths = connect_of(session)->paths;
    plait_path_t *path = paths->probe;

    if (path != NULL && path->dial != NULL && path->dial->state != PLAIT_LANE_DIALLING) {
        plait_lane_close(path->dial, false);
    }
    if (path != NULL && path->dial == NULL) {
        paths->probe = NULL;
        paths->probed |= path->trust != PLAIT_TRUST_BARRED;
    }
    if (paths->probe == NULL) {
        path = paths->probed ? NULL : doubtful_path(paths);
        if (path == NULL) {
            return PLAIT_NEVER;
        }
        if (now < path->next_try) {
            return path->next_try;
        }
        paths->probe = path;
        if (path->dial == NULL) {
            plait_path_dial(session, path, now);
        }
    }
    return now + PROBE_NS;
}

void plait_paths_lost(plait_session_t *session, plait_lane_t *lane, plait_status_t why)
{
    plait_paths_t *paths = connect_of(session)->paths;
    uint64_t now = plait_clock();
    uint64_t head_start = connect_of(lane)->path == NULL ? HEAD_START_NS : 0;
    bool steady = now - lane->since >= STEADY_NS;
    /* A peer retires each new lane until it hears that the old one is down, which may be stuck. */
    bool failed = why != PLAIT_OK || (lane->heard && plait_stall_is_on(session));

    if (why != PLAIT_OK) {
        plait_stall_lane_lost(session, lane, why);
    }
    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];
        bool its_own = path == connect_of(lane)->path || path->slot == connect_of(lane)->slot;

        if (path->trust == PLAIT_TRUST_BARRED && now - paths->barred_at < EXIT_NS) {
            path->trust = PLAIT_TRUST_INBOUND;
        }
        if (its_own) {
            path->failures =
                steady ? 0 : (uint16_t)plait_min(path->failures + (failed ? 1U : 0U), MAX_FAILURES);
        }
        if (its_own || plait_session_healthy(session) == 0) {
            uint64_t delay = head_start + back_off(session, path);

            path->next_try = delay > 0 ? now + delay : 0;
            set_verdict(path, PLAIT_OK, NULL);
        }
    }
    paths->refused_at = 0;
    paths->probe = NULL;
}
