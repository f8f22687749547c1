/* Verdicts: what the failures of a session's paths prove about its peer. */
#include "core/connect/connect.h"

#define INBOUND_GRACE_NS (500 * PLAIT_MS) /* for a peer that has closed a lane to redial */
#define VERDICTS_SIZE 1536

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
            tally.absent_here |= is_absence(path->verdict) && path->host_only;
            tally.cause = weight(path->verdict) > weight(tally.cause) ? path->verdict : tally.cause;
        }
    }
    return tally;
}

/* Whether a path that worked for an earlier endpoint is only down. */
static bool is_outage(plait_session_t *session)
{
    for (unsigned i = 0; i < connect_of(session)->paths->count; i++) {
        const plait_path_t *path = &connect_of(session)->paths->items[i];

        if ((path->verdict == PLAIT_ERR_UNREACHABLE || path->verdict == PLAIT_ERR_LINK_DOWN) &&
            plait_path_has_worked(session, path)) {
            return true;
        }
    }
    return false;
}

plait_status_t plait_paths_judge(plait_session_t *session, uint64_t now)
{
    const plait_ep_t *ep = session->ep;
    plait_paths_t *paths = connect_of(session)->paths;
    tally_t all = count_verdicts(paths, PLAIT_TRUST_BARRED);
    tally_t best = count_verdicts(paths, all.trust);
    bool gone =
        best.trust == PLAIT_TRUST_CONFIRMED ? best.all_absent : all.all_final && all.absent_here;

    if (best.trust == PLAIT_TRUST_INBOUND && best.all_final && best.some_absent) {
        paths->refused_at = paths->refused_at != 0 ? paths->refused_at : now;
        gone |= now - paths->refused_at >= INBOUND_GRACE_NS;
    }
    if (gone && (session->state == PLAIT_SESSION_JOINED || connect_of(session)->answered ||
                 ep->origin == PLAIT_EP_SERVER)) {
        return best.cause == PLAIT_ERR_RESTARTED ? best.cause : PLAIT_ERR_RESET;
    }
    /* A peer that has never been reached gets no time to come back, unless it is dialling. */
    bool initiator =
        ep->origin == PLAIT_EP_CLIENT || (ep->addressed && !connect_of(session)->answered);

    return gone || (initiator && !paths->had_lane && all.all_final && !is_outage(session))
               ? all.cause
               : PLAIT_OK;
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
        return "no answer within PLAIT_PEER_TIMEOUT; check the links and firewalls on the way";
    case PLAIT_ERR_LIMIT:
        return "a limit of this process kept it from dialling";
    case PLAIT_ERR_NO_MEMORY:
        return "this process ran out of memory or address space; check ulimit -v, and its cgroup";
    case PLAIT_ERR_BUSY:
        return "it answers, but took no connection within PLAIT_PEER_TIMEOUT; it may be short of "
               "memory or descriptors: see its log, and compare the MTUs on the way";
    default:
        return "no path leads to it";
    }
}

/* Why time ran out, if that was not the network's doing. PLAIT_ERR_BUSY stands for the peer. */
static plait_status_t blame(const plait_paths_t *paths)
{
    plait_status_t cause = PLAIT_ERR_TIMED_OUT;

    for (unsigned i = 0; i < paths->count; i++) {
        int8_t verdict = paths->items[i].verdict;

        if (verdict == PLAIT_ERR_LIMIT || verdict == PLAIT_ERR_NO_MEMORY) {
            return (plait_status_t)verdict;
        }
        cause = verdict == PLAIT_ERR_BUSY || verdict == PLAIT_ERR_RESET ? PLAIT_ERR_BUSY : cause;
    }
    return cause;
}

static PLAIT_APART void end_with_verdicts(plait_session_t *session, plait_status_t status,
                                          const char *summary)
{
    plait_paths_t *paths = connect_of(session)->paths;
    char lines[VERDICTS_SIZE];
    plait_text_t text = plait_text(lines, sizeof lines);

    for (unsigned i = 0; i < paths->count; i++) {
        plait_path_t *path = &paths->items[i];
        const plait_iface_t *iface =
            path->iface != NULL ? path->iface : connect_of(session)->cm->iface;

        plait_path_note_dial(path, plait_clock());
        const char *verdict =
            path->verdict != PLAIT_OK ? plait_status_string(path->verdict) : "no answer";

        plait_text_add(&text, "\n  %-9s %s%s%s", iface->component->name,
                       plait_path_remote(session, path).name, path->iface != NULL ? ": " : "",
                       path->reason != NULL ? path->reason : verdict);
    }
    if (paths->count == 0 && session->ep->peer != NULL && status == PLAIT_ERR_UNREACHABLE) {
        plait_lanes_explain(session->worker, session->ep->peer, &text);
    }
    plait_session_end(session, status, "%s%s", summary, lines);
}

void plait_paths_give_up(plait_session_t *session, plait_status_t status)
{
    plait_status_t cause =
        status == PLAIT_ERR_TIMED_OUT ? blame(connect_of(session)->paths) : status;

    end_with_verdicts(session, cause == PLAIT_ERR_BUSY ? status : cause, headline(cause));
}

void plait_paths_give_up_stalled(plait_session_t *session)
{
    if (connect_of(session)->paths->stall.why == PLAIT_ERR_NO_MEMORY) {
        plait_session_end(session, PLAIT_ERR_NO_MEMORY, "%s", headline(PLAIT_ERR_NO_MEMORY));
    } else if (session->ep->peer == NULL) {
        end_with_verdicts(session, PLAIT_ERR_TIMED_OUT,
                          "it has dropped each connection unanswered for PLAIT_PEER_TIMEOUT; see "
                          "its log and any proxy's, and compare the MTUs on the way");
    } else if (session->state == PLAIT_SESSION_CONNECTING) {
        end_with_verdicts(session, PLAIT_ERR_TIMED_OUT, headline(PLAIT_ERR_BUSY));
    } else {
        plait_session_end(
            session, PLAIT_ERR_TIMED_OUT,
            "lanes open, but delivered nothing within PLAIT_PEER_TIMEOUT; most likely "
            "a hop with a smaller MTU drops large packets: try ping -M do -s SIZE");
    }
}
