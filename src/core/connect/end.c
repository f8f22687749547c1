/* The end of a session, and freeing what has been closed. */
#include "core/connect/connect.h"
#include "core/mem/presence.h"
#include <stdio.h>

#define REASON_SIZE 2048

/* The peer may already count on a lane that this side has only answered. */
static void close_lanes(plait_session_t *session, bool orderly)
{
    bool signs_off = orderly && !connect_of(session)->peer_ended;

    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_lane_t *lane = connect_of(session)->slots[slot].lane;

        /* Its work had to move, and it never came back. */
        lane->counters->failovers += plait_lane_is_doubted(lane);
        if (signs_off) {
            plait_lane_sign_off(lane, PLAIT_ACK_ENDED);
        }
        plait_lane_close(lane, orderly);
        connect_of(session)->slots[slot].lane = NULL;
    }
    connect_of(session)->live = 0;
    connect_of(session)->suspect = 0;
    plait_rails_review(session);
    while (!plait_list_empty(&connect_of(session)->joining)) {
        plait_lane_t *lane = plait_lane_at(connect_of(session)->joining.next);

        plait_lane_close(lane, signs_off && lane->state == PLAIT_LANE_ANSWERED &&
                                   plait_lane_sign_off(lane, PLAIT_ACK_ENDED));
    }
}

static void explain(plait_session_t *session, const char *format, va_list args) PLAIT_PRINTF(2, 0);

static void explain(plait_session_t *session, const char *format, va_list args)
{
    char name[PLAIT_EP_NAME_SIZE];
    char *reason = malloc(REASON_SIZE); /* the stack is at its deepest here */

    connect_of(session)->reason = NULL;
    if (reason == NULL) {
        return;
    }
    int used = snprintf(reason, REASON_SIZE,
                        "%s %s: ", session->state == PLAIT_SESSION_JOINED ? "lost" : "cannot reach",
                        plait_ep_name(session->ep, name));

    (void)vsnprintf(reason + used, REASON_SIZE - (size_t)used, format, args);
    connect_of(session)->reason = strdup(reason);
    free(reason);
}

void plait_session_end(plait_session_t *session, plait_status_t status, const char *format, ...)
{
    plait_worker_t *worker = session->worker;
    va_list args;

    if (session->state == PLAIT_SESSION_ENDED) {
        return;
    }
    plait_worker_cancel(worker, &connect_of(session)->timer);
    va_start(args, format);
    explain(session, format, args);
    va_end(args);
    plait_session_enter(session, PLAIT_SESSION_ENDED, status);
    connect_of(session)->next_ended = connect_of(worker)->ended_sessions;
    connect_of(worker)->ended_sessions = session;
    connect_of(worker)->needs_reap = true;
    plait_presence_warn(worker->context);

    /* The lanes go first: they are what could still touch an operation's buffer. */
    close_lanes(session, status == PLAIT_ERR_CLOSED || status == PLAIT_ERR_CANCELED);
    plait_records_discard(session);
    connect_of(worker)->hooks->session_ended(session);
    plait_ep_report_error(session->ep);
    plait_worker_needs_progress(worker);
}

void plait_session_on_violation(plait_session_t *session, const char *reason)
{
    plait_session_end(session, PLAIT_ERR_PROTOCOL, "%s", reason);
}

static void reap_session(plait_session_t *session)
{
    plait_paths_free(session);
    plait_outages_renumber(session, NULL);
    if (connect_of(session)->cm != NULL && connect_of(session)->cm->listener != NULL) {
        plait_listener_unref(connect_of(session)->cm->listener);
        connect_of(session)->cm->listener = NULL;
    }
    if (connect_of(session)->cm != NULL && connect_of(session)->cm->acceptor != NULL) {
        plait_peer_put(session->worker, connect_of(session)->cm->acceptor);
        connect_of(session)->cm->acceptor = NULL;
    }
    plait_ep_unref(session->ep);
}

void plait_connect_reap(plait_worker_t *worker)
{
    connect_of(worker)->needs_reap = false;
    for (plait_list_t *link; (link = plait_list_pop(&connect_of(worker)->closed_lanes)) != NULL;) {
        plait_lane_free(plait_lane_at(link));
    }
    for (plait_session_t *session; (session = connect_of(worker)->ended_sessions) != NULL;) {
        connect_of(worker)->ended_sessions = connect_of(session)->next_ended;
        reap_session(session);
    }
    for (plait_list_t *link;
         (link = plait_list_pop(&connect_of(worker)->unused_listeners)) != NULL;) {
        plait_listener_reap(link);
    }
}
