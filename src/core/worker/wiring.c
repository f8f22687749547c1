/* The tables through which each layer reports to those above it. */
#include "core/bulk/bulk.h"
#include "core/bulk/loan.h"
#include "core/connect/connect.h"
#include "core/connect/hotplug.h"
#include "core/connect/secure.h"
#include "core/proto/access.h"
#include "core/proto/short.h"
#include "core/worker/worker.h"

static plait_activity_t activity_of(const plait_worker_t *worker)
{
    plait_activity_t activity = {.accesses = proto_of(worker)->accesses,
                                 .transfers = plait_bulk_is_under_way(worker)};

    for (unsigned kind = 0; kind < PLAIT_TALLY_KINDS; kind++) {
        activity.posts += proto_of(worker)->posted[kind];
    }
    return activity;
}

static const plait_loop_hooks_t loop_hooks = {
    .turn = plait_worker_turn,
    .arm = plait_worker_arm_layers,
    .show = plait_match_show,
    .activity = activity_of,
};

static bool on_nop(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    (void)session;
    (void)frame;
    (void)body;
    return true;
}

static const plait_link_hooks_t link_hooks = {
    .records =
        {
            [PLAIT_RECORD_TAG] = plait_message_on_tag,
            [PLAIT_RECORD_AM] = plait_am_on_whole,
            [PLAIT_RECORD_MESSAGE] = plait_message_on_first,
            [PLAIT_RECORD_MORE] = plait_message_on_more,
            [PLAIT_RECORD_STREAM] = plait_stream_on_data,
            [PLAIT_RECORD_PULL] = plait_transfer_on_pull,
            [PLAIT_RECORD_DATA] = plait_transfer_on_data,
            [PLAIT_RECORD_DONE] = plait_exchange_on_done,
            [PLAIT_RECORD_PUT] = plait_serve_put,
            [PLAIT_RECORD_GET] = plait_serve_get,
            [PLAIT_RECORD_ATOMIC] = plait_atomic_on_record,
            [PLAIT_RECORD_SYNC] = plait_flush_on_sync,
            [PLAIT_RECORD_NOP] = on_nop,
            [PLAIT_RECORD_WANT] = plait_credit_on_want,
            [PLAIT_RECORD_CREDIT] = plait_credit_on_grant,
            [PLAIT_RECORD_LANE_DOWN] = plait_lane_on_down,
            [PLAIT_RECORD_BYE] = plait_close_on_bye,
            [PLAIT_RECORD_EXPOSE] = plait_transfer_on_expose,
            [PLAIT_RECORD_WAS_READ] = plait_transfer_on_was_read,
            [PLAIT_RECORD_NEAR] = plait_rails_on_near,
            [PLAIT_RECORD_OFFER] = plait_change_on_offer,
            [PLAIT_RECORD_LEND] = plait_loan_on_lend,
            [PLAIT_RECORD_BORROW] = plait_loan_on_borrow,
            [PLAIT_RECORD_RECALL] = plait_loan_on_recall,
            [PLAIT_RECORD_DOUBT] = plait_doubt_on_record,
        },
    .packet = plait_handshake_on_input,
    .failed = plait_lane_fail,
    .violated = plait_session_on_violation,
    .heard = plait_lane_on_heard,
    .acknowledged = plait_lane_on_ack,
    .signalled = plait_doubt_on_ack,
    .traffic = plait_supervise_traffic,
    .advanced = plait_queue_on_advance,
    .chunk_begins = plait_chunk_begins,
    .chunk_arrives = plait_chunk_arrives,
    .chunk_leaves = plait_chunk_leaves,
};

static const plait_connect_hooks_t connect_hooks = {
    .session_size = sizeof(plait_proto_session_t),
    .lane_size = sizeof(plait_bulk_lane_t),
    .session_made = plait_session_on_made,
    .session_reviewed = plait_session_on_reviewed,
    .session_ended = plait_session_on_ended,
    .session_freed = plait_session_on_freed,
    .peer_ended = plait_close_on_end,
    .has_unread = plait_session_has_unread,
    .lane_doubted = plait_work_leave,
    .lane_closing = plait_bulk_lane_closing,
    .lane_dropped = plait_bulk_lane_dropped,
    .lane_freed = plait_bulk_lane_freed,
    .ask_again = plait_transfers_resume,
    .peer_asks_again = plait_bulk_stop_sources,
    .renumbered = plait_bulk_renumbered,
};

static const plait_order_hooks_t order_hooks = {
    .run_queue = plait_backlog_run,
    .inflow_ended = plait_stream_close,
    .peer_closing = plait_proto_on_peer_closing,
    .unread_refs = plait_proto_unread_refs,
};

static bool deliver(plait_uct_lane_t *uct, const uint8_t *data, size_t length)
{
    return plait_proto_deliver(uct, data, length);
}

static unsigned deliver_frames(plait_uct_lane_t *uct, const plait_uct_frame_t *frames,
                               unsigned count)
{
    return plait_proto_deliver_frames(uct, frames, count);
}

static bool deliver_securely(plait_uct_lane_t *uct, const uint8_t *data, size_t length)
{
    return plait_secure_is_past(uct->owner)
               ? plait_lane_deliver(uct->owner, data, length)
               : plait_secure_deliver(uct->owner, (plait_bytes_t){data, length});
}

static void on_failed(plait_uct_lane_t *uct, plait_status_t why, const char *reason)
{
    plait_lane_fail(uct->owner, why < PLAIT_OK ? why : PLAIT_ERR_RESET, reason);
}

static void bind_host(plait_uct_host_t *host, const plait_context_t *context,
                      const plait_uct_component_t *component)
{
    host->accepted = plait_admit_lane;
    host->writable = plait_handshake_on_writable;
    host->deliver = plait_component_can_encrypt(component) ? deliver_securely : deliver;
    host->deliver_frames = deliver_frames;
    host->failed = on_failed;
    host->devices_changed = plait_hotplug_notice;
    plait_bulk_bind(host, context, component);
}

plait_status_t plait_worker_wire(plait_worker_t *worker, plait_context_t *context,
                                 const plait_worker_params_t *params)
{
    plait_status_t status = plait_loop_open(worker, context, params->thread_mode, &loop_hooks);

    plait_link_init(worker, &link_hooks);
    plait_connect_init(worker, &connect_hooks);
    if (!plait_stages_init(worker, sizeof(plait_proto_busy_t), plait_proto_init_busy)) {
        status = plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a worker");
    }
    plait_order_init(worker, &order_hooks);
    plait_bulk_init(worker, plait_proto_on_withdrawn);
    plait_proto_init(worker, params);
    if (status != PLAIT_OK || (status = plait_ifaces_open(worker, bind_host)) != PLAIT_OK) {
        return status;
    }
    return plait_connect_start(worker);
}
