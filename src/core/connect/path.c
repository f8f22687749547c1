/* Paths: the ways to dial a peer, when to try each again, and what their failures prove. */
#include "base/minmax.h"
#include "core/connect/connect.h"

#define STEADY_NS (2 * PLAIT_SECOND) /* a lane that lasted less than this was flapping */
#define HOPELESS_FAILURES 16         /* of a path that has never worked */
#define HEAD_START_NS                                                                              \
    (20 * PLAIT_MS) /* for the side that dialled before, so that dials seldom cross */
#define INBOUND_GRACE_NS (500 * PLAIT_MS) /* for a peer behind a firewall to redial */
#define VERDICTS_SIZE 1536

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

/* Devices that would not open are not in the offer. */
static const plait_uct_device_t *offered_device(const plait_iface_t *iface, unsigned index)
{
    const plait_uct_device_t *device = iface->devices;

    while (device->address_length == 0 || index-- > 0) {
        device++;
    }
    return device;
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

static void add_routes(builder_t *builder, plait_iface_t *iface, const plait_peer_t *peer,
                       unsigned slot)
{
    plait_path_t path = {.iface = iface, .slot = slot};
    plait_offer_t offer;

    plait_peer_offer(peer, &offer);
    plait_bytes_t devices = plait_offer_transport(&offer, iface->component->name)->devices;

    for (unsigned i = 0;
         i < PLAIT_UCT_MAX_DEVICES && plait_offer_next_device(&devices, &path.remote); i++) {
        if (!is_host_only(&path.remote)) {
            add_path(builder, path);
        }
    }
}

static void add_paths(builder_t *builder, const plait_ep_t *ep, const plait_selection_t *selection)
{
    const plait_iface_t *same_host = NULL;

    for (unsigned slot = 0; slot < selection->config.lane_count; slot++) {
        plait_iface_t *iface = plait_iface_find(ep->worker, selection->lanes[slot].transport);

        if ((selection->lanes[slot].roles & PLAIT_LANE_ROUTED) == 0) {
            const plait_uct_device_t *remote = &selection->ends[slot].remote;

            add_path(builder, (plait_path_t){
                                  .iface = iface,
                                  .local = offered_device(iface, selection->ends[slot].local_index),
                                  .remote = *remote,
                                  .slot = slot});
            same_host = is_host_only(remote) ? iface : NULL;
        } else if (iface != same_host && leaves_host(iface)) {
            add_routes(builder, iface, ep->peer, slot);
        }
    }
    if (ep->origin == PLAIT_EP_CLIENT) {
        add_path(builder, (plait_path_t){.slot = PLAIT_SLOT_NONE});
    }
}

bool plait_paths_build(plait_session_t *session)
{
    const plait_ep_t *ep = session->ep;
    plait_selection_t selection;
    builder_t builder = {0};

    selection.config.lane_count = 0;
    if (ep->peer != NULL && ep->origin != PLAIT_EP_SELF) {
        plait_lanes_select(ep->worker, ep->peer, &selection);
    }
    add_paths(&builder, ep, &selection);
    plait_paths_t *paths = calloc(1, sizeof *paths + builder.count * sizeof *paths->items);

    if (paths == NULL) {
        return false;
    }
    builder = (builder_t){.items = paths->items};
    add_paths(&builder, ep, &selection);
    paths->count = builder.count;
    plait_paths_free(session);
    session->paths = paths;
    return true;
}

void plait_paths_free(plait_session_t *session)
{
    for (unsigned i = 0; session->paths != NULL && i < session->paths->count; i++) {
        free(session->paths->items[i].reason);
    }
    free(session->paths);
    session->paths = NULL;
}

void plait_paths_drop_cm(plait_session_t *session)
{
    plait_paths_t *paths = session->paths;

    if (paths->items[paths->count - 1].iface == NULL) {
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
    return path->trust == PLAIT_TRUST_NONE && path->failures > HOPELESS_FAILURES
               ? 30 * PLAIT_SECOND
               : plait_min(10 * doubled, PLAIT_SECOND);
}

/* Both ends count upwards from the highest they have seen; the lower worker wins a tie. */
static uint64_t next_incarnation(plait_session_t *session)
{
    const plait_ep_t *ep = session->ep;
    bool wins_ties = ep->origin == PLAIT_EP_WIREUP ? ep->worker->id < ep->peer->id
                                                   : ep->origin == PLAIT_EP_CLIENT;

    session->incarnation = (session->incarnation | 1) + 1 + wins_ties;
    return session->incarnation;
}

void plait_path_dial(plait_session_t *session, plait_path_t *path, uint64_t now)
{
    plait_iface_t *iface = path->iface != NULL ? path->iface : session->cm->iface;
    const plait_uct_ops_t *ops = &iface->component->ops;
    plait_lane_t *lane = plait_lane_create(iface, PLAIT_LANE_DIALLING);
    plait_uct_reason_t reason = {""};
    plait_uct_lane_t *uct = NULL;

    path->tried_at = now;
    if (lane == NULL) {
        plait_path_failed(session, path, PLAIT_ERR_NO_MEMORY, "memory ran out");
        return;
    }
    path->dial = lane;
    lane->path = path;
    lane->session = session;
    lane->slot = path->slot;
    lane->dial.incarnation = next_incarnation(session);
    plait_list_append(&session->joining, &lane->link);
    plait_status_t status =
        path->iface != NULL ? ops->connect(iface->uct, path->local, &path->remote, &uct, &reason)
                            : ops->dial(iface->uct, &session->cm->remote, &uct, &reason);

    if (status == PLAIT_OK) {
        plait_lane_bind(lane, uct);
    } else {
        plait_lane_fail(lane, status, reason.text);
    }
}

static void set_verdict(plait_path_t *path, plait_status_t verdict, const char *reason)
{
    free(path->reason);
    path->verdict = verdict;
    path->reason = reason != NULL ? strdup(reason) : NULL;
}

void plait_path_failed(plait_session_t *session, plait_path_t *path, plait_status_t why,
                       const char *reason)
{
    plait_iface_t *next_cm = path->iface == NULL && session->state != PLAIT_SESSION_JOINED
                                 ? plait_cm_next(session->cm->iface)
                                 : NULL;

    if (next_cm != NULL) {
        plait_log(&session->worker->settings->log, PLAIT_UCT_LOG_INFO, "%s gives way to %s: %s",
                  session->cm->iface->component->name, next_cm->component->name, reason);
        session->cm->iface = next_cm;
        return;
    }
    set_verdict(path, why, reason);
    path->failures++;
    path->next_try = plait_max(path->tried_at + back_off(session, path), plait_clock() + PLAIT_MS);
}

void plait_paths_confirm(plait_session_t *session, const plait_lane_t *lane)
{
    plait_paths_t *paths = session->paths;
    uint64_t now = plait_clock();

    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];
        bool same_route =
            path->iface != NULL && path->slot == lane->slot &&
            (path->local != NULL || (lane->dial.route == PLAIT_ROUTE_PLAIN &&
                                     strcmp(path->remote.name, lane->remote_device) == 0));

        if (path == lane->path || (same_route && is_host_only(&path->remote))) {
            path->trust = PLAIT_TRUST_CONFIRMED;
        } else if (same_route && path->trust == PLAIT_TRUST_NONE) {
            path->trust = PLAIT_TRUST_INBOUND;
        }
        if (lane->path == NULL && !paths->had_lane) {
            path->next_try = plait_max(path->next_try, now + HEAD_START_NS);
        }
    }
}

void plait_paths_lost(plait_session_t *session, const plait_lane_t *lane, plait_status_t why)
{
    plait_paths_t *paths = session->paths;
    uint64_t now = plait_clock();
    uint64_t head_start = lane->path == NULL ? HEAD_START_NS : 0;
    bool steady = now - lane->since >= STEADY_NS;

    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];
        bool its_own = path == lane->path || path->slot == lane->slot;

        if (its_own) {
            path->failures = steady ? 0 : path->failures + (why != PLAIT_OK);
        }
        if (its_own || plait_session_healthy(session) == 0) {
            uint64_t delay = head_start + back_off(session, path);

            path->next_try = delay > 0 ? now + delay : 0;
            set_verdict(path, PLAIT_OK, NULL);
        }
    }
    paths->refused_at = 0;
}

/* Whether trying again soon could give another answer. */
static bool is_final(plait_status_t verdict)
{
    return verdict != PLAIT_OK && verdict != PLAIT_ERR_RESET && verdict != PLAIT_ERR_TIMED_OUT &&
           verdict != PLAIT_ERR_BUSY && verdict != PLAIT_ERR_LIMIT &&
           verdict != PLAIT_ERR_NO_MEMORY;
}

static bool is_absence(plait_status_t verdict)
{
    return verdict == PLAIT_ERR_REFUSED || verdict == PLAIT_ERR_RESTARTED;
}

/* What the most trusted paths say. */
typedef struct tally {
    plait_trust_t trust;
    bool all_final;
    bool all_absent;
    bool some_absent;
    bool absent_here; /* on this host, where no firewall or twin address can mislead */
    plait_status_t cause;
} tally_t;

static unsigned weight(plait_status_t verdict)
{
    return verdict == PLAIT_ERR_RESTARTED ? 3
           : verdict == PLAIT_ERR_VERSION ? 2
                                          : verdict == PLAIT_ERR_REFUSED;
}

static tally_t count_verdicts(const plait_paths_t *paths, plait_trust_t least)
{
    tally_t tally = {.all_final = true, .all_absent = true, .cause = PLAIT_ERR_UNREACHABLE};

    for (unsigned i = 0; i < paths->count; i++) {
        const plait_path_t *path = &paths->items[i];

        if (path->trust >= least) {
            tally.trust = path->trust > tally.trust ? path->trust : tally.trust;
            tally.all_final &= is_final(path->verdict);
            tally.all_absent &= is_absence(path->verdict);
            tally.some_absent |= is_absence(path->verdict);
            tally.absent_here |= is_absence(path->verdict) && is_host_only(&path->remote);
            tally.cause = weight(path->verdict) > weight(tally.cause) ? path->verdict : tally.cause;
        }
    }
    return tally;
}

plait_status_t plait_paths_judge(plait_session_t *session, uint64_t now)
{
    const plait_ep_t *ep = session->ep;
    plait_paths_t *paths = session->paths;
    tally_t all = count_verdicts(paths, PLAIT_TRUST_NONE);
    tally_t best = count_verdicts(paths, all.trust);
    bool gone =
        best.trust == PLAIT_TRUST_CONFIRMED ? best.all_absent : all.all_final && all.absent_here;

    if (best.trust == PLAIT_TRUST_INBOUND && best.all_final && best.some_absent) {
        paths->refused_at = paths->refused_at != 0 ? paths->refused_at : now;
        gone |= now - paths->refused_at >= INBOUND_GRACE_NS;
    }
    if (gone && (session->state == PLAIT_SESSION_JOINED || session->answered ||
                 ep->origin == PLAIT_EP_SERVER)) {
        return best.cause == PLAIT_ERR_RESTARTED ? best.cause : PLAIT_ERR_RESET;
    }
    /* A peer that has never been reached gets no time to come back, unless it is dialling. */
    bool initiator = ep->origin == PLAIT_EP_CLIENT || (ep->addressed && !session->answered);

    return gone || (initiator && !paths->had_lane && all.all_final) ? all.cause : PLAIT_OK;
}

static const char *headline(plait_status_t status)
{
    switch (status) {
    case PLAIT_ERR_RESET:
        return "it has died";
    case PLAIT_ERR_RESTARTED:
        return "another worker has taken its place; get its new address";
    case PLAIT_ERR_REFUSED:
        return "nothing listens there; check that it is running";
    case PLAIT_ERR_TIMED_OUT:
        return "no answer within PLAIT_PEER_TIMEOUT";
    default:
        return "no path leads to it";
    }
}

void plait_paths_give_up(plait_session_t *session, plait_status_t status)
{
    const plait_paths_t *paths = session->paths;
    char lines[VERDICTS_SIZE];
    plait_text_t text = plait_text(lines, sizeof lines);

    for (unsigned i = 0; i < paths->count; i++) {
        const plait_path_t *path = &paths->items[i];
        const plait_iface_t *iface = path->iface != NULL ? path->iface : session->cm->iface;

        plait_text_add(&text, "\n  %-9s %s%s%s", iface->component->name, path->remote.name,
                       path->iface != NULL ? ": " : "",
                       path->reason != NULL ? path->reason : "no answer");
    }
    if (paths->count == 0 && session->ep->peer != NULL && status == PLAIT_ERR_UNREACHABLE) {
        plait_lanes_explain(session->worker, session->ep->peer, &text);
    }
    plait_session_end(session, status, "%s%s", headline(status), lines);
}
