/* The life of a session, through all the layers: made, served, reviewed, ended and freed. */
#include "core/bulk/bulk.h"
#include "core/bulk/loan.h"
#include "core/op/rows.h"
#include "core/worker/worker.h"

static void check(const plait_session_t *session)
{
    plait_records_check(session);
    plait_connect_check(session);
    plait_order_check(session);
}

void plait_worker_check(const plait_worker_t *worker)
{
    plait_sessions_for_each (session, worker) {
        check(session);
    }
}

void plait_session_on_made(plait_session_t *session)
{
    plait_stages_init_session(session);
    plait_order_init_session(session);
    plait_proto_init_session(session);
}

unsigned plait_session_serve(plait_session_t *session)
{
    if (session->status != PLAIT_OK) {
        plait_session_end(session, session->status, "memory ran out");
        return 0;
    }
    plait_records_write(session);
    unsigned work = plait_proto_run(session);

    work += plait_bulk_run(session);
    plait_close_advance(session);
    if (plait_session_outgoing(session) > 0) {
        plait_stat_lines(session);
    }
    /* Each step does a bounded amount, and the writes may have made room for more. */
    if (work > 0) {
        plait_session_wake(session);
    }
    return work;
}

static void show(plait_session_t *session)
{
    plait_session_show(session, !plait_stage_is_empty(session, PLAIT_STAGE_SOURCING),
                       !plait_stage_is_empty(session, PLAIT_STAGE_SINKING) ||
                           !plait_stage_is_empty(session, PLAIT_STAGE_ASSEMBLING));
}

void plait_session_on_reviewed(plait_session_t *session, bool has_traffic)
{
    if (PLAIT_DEBUG) {
        check(session);
    }
    plait_bulk_reviewed(session);
    show(session);
    if (!has_traffic && plait_stages_are_empty(session) && plait_proto_is_idle(session)) {
        plait_bulk_rest(session);
        plait_session_make_idle(session);
    }
}

void plait_session_on_ended(plait_session_t *session)
{
    plait_bulk_rest(session);
    plait_order_note_losses(session);
    plait_proto_end_inflow(session);
    plait_order_end(session);
    plait_loans_cleanup(session);
    plait_views_cleanup(session);
    plait_credit_revoke(session);
    if (PLAIT_DEBUG) {
        check(session);
    }
    show(session);
}

void plait_session_on_freed(plait_session_t *session)
{
    plait_order_cleanup_session(session);
    plait_session_make_idle(session);
}

bool plait_session_has_unread(const plait_session_t *session)
{
    return plait_proto_busy(session)->stream_bytes > 0;
}
