/* The life of a lane: its completions, the reports that follow from them, its health and its end.
 */
#include "plugins/verbs/verbs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ASK_AGAIN_NS (2 * PLAIT_MS)
/* While only probes are out, two of which could otherwise keep each other going. */
#define ASK_SELDOM_NS (75 * PLAIT_MS)

plait_verbs_lane_t *plait_verbs_lane_create(plait_verbs_iface_t *iface, size_t size)
{
    plait_verbs_lane_t *lane = calloc(1, size);

    if (lane != NULL) {
        lane->iface = iface;
        plait_list_init(&lane->due_link);
        plait_list_init(&lane->waiting_link);
        plait_list_init(&lane->nic_link);
        plait_list_init(&lane->draining_link);
    }
    return lane;
}

void plait_verbs_lane_free(plait_verbs_lane_t *lane)
{
    plait_verbs_qp_free(lane);
    lane->iface->oob->hang_up(lane);
    plait_list_remove(&lane->draining_link);
    free(lane);
}

uint64_t plait_verbs_patience(const plait_verbs_iface_t *iface)
{
    return (PLAIT_VERBS_ACK_UNIT_NS << iface->fabric->tuning.ack_timeout) *
           (PLAIT_VERBS_RETRIES + 1) * 3 / 2;
}

plait_status_t plait_verbs_lane_hear(plait_verbs_lane_t *lane, const uint8_t *bytes, size_t length,
                                     plait_verbs_hello_t *hello)
{
    plait_status_t status = plait_verbs_hello_read(bytes, length, hello);

    if (status == PLAIT_ERR_VERSION) {
        return plait_verbs_explain(&lane->reason, status,
                                   "the peer has another version of %s; use the same release on "
                                   "both sides",
                                   lane->iface->oob->name);
    }
    if (status == PLAIT_ERR_PROTOCOL) {
        return plait_verbs_explain(&lane->reason, status, "what answers there is not %s",
                                   lane->iface->oob->name);
    }
    if (status == PLAIT_OK && hello->refusal[0] != '\0') {
        return plait_verbs_explain(&lane->reason, PLAIT_ERR_BUSY, "at the peer, %s",
                                   hello->refusal);
    }
    return status;
}

size_t plait_verbs_lane_refusal(const plait_verbs_lane_t *lane,
                                uint8_t bytes[PLAIT_VERBS_MAX_HELLO])
{
    plait_verbs_hello_t hello = {0};

    memcpy(hello.refusal, lane->reason.text, strnlen(lane->reason.text, sizeof(hello.refusal) - 1));
    return plait_verbs_hello_write(&hello, bytes);
}

/* ---- Failure ---- */

void plait_verbs_lane_abandon(plait_verbs_lane_t *lane, plait_status_t why)
{
    if (lane->state < PLAIT_VERBS_BROKEN) {
        lane->state = PLAIT_VERBS_BROKEN;
        lane->why = why;
        plait_verbs_lane_wake(lane);
    }
}

void plait_verbs_lane_break(plait_verbs_lane_t *lane, plait_status_t why, const char *format, ...)
{
    va_list args;

    if (lane->state < PLAIT_VERBS_BROKEN) {
        va_start(args, format);
        vsnprintf(lane->reason.text, sizeof(lane->reason.text), format, args);
        va_end(args);
        plait_verbs_lane_abandon(lane, why);
    }
}

/* A peer that has closed its end is silent too, which says nothing about the network. */
static void fail_proof(plait_verbs_lane_t *lane)
{
    if (lane->iface->oob->has_ended(lane)) {
        plait_verbs_lane_break(lane, PLAIT_ERR_RESET, "the peer closed the connection");
        return;
    }
    plait_verbs_lane_break(
        lane, PLAIT_ERR_UNREACHABLE,
        "RDMA packets of %u bytes do not get from %s to the peer and back; check "
        "the MTU and filters on the way",
        plait_verbs_mtu_bytes(lane->terms.mtu), lane->base.device);
    plait_verbs_warn(lane, PLAIT_ERR_UNREACHABLE);
}

/* Only the id and the status of such a completion mean anything. A flush may stand for any cause.
 */
static void take_error(plait_verbs_lane_t *lane, enum ibv_wc_status status)
{
    if (lane->state == PLAIT_VERBS_PROVING) {
        fail_proof(lane);
    } else if (status == IBV_WC_RETRY_EXC_ERR) {
        plait_verbs_lane_break(lane, PLAIT_ERR_TIMED_OUT, "the peer's NIC does not answer %s",
                               lane->base.device);
    } else {
        plait_verbs_lane_break(lane, PLAIT_ERR_RESET, "a queue pair of %s has failed: %s",
                               lane->base.device, ibv_wc_status_str(status));
    }
}

/* ---- Completions ---- */

static void open_lane(plait_verbs_lane_t *lane)
{
    lane->state = PLAIT_VERBS_OPEN;
    atomic_store(&lane->iface->fabric->has_worked, true);
}

void plait_verbs_retire(plait_verbs_qp_t *qp, uint32_t request)
{
    plait_verbs_lane_t *lane = qp->lane;

    while (qp->retired != request) {
        const plait_verbs_mark_t *mark = &qp->marks[++qp->retired & lane->mark_mask];

        lane->retired_bytes += mark->bytes;
        for (unsigned i = 0; i < PLAIT_VERBS_PARTS && mark->buffers[i] != NULL; i++) {
            plait_verbs_share_release(lane, mark->buffers[i]);
        }
    }
}

/* A peer that sends without credit would take the receives of all the others. */
static void take_receive(plait_verbs_lane_t *lane, const struct ibv_wc *completion)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry an id as a number */
    plait_verbs_buffer_t *buffer =
        (plait_verbs_buffer_t *)(completion->wr_id - PLAIT_VERBS_ID_RECEIVE);

    lane->rq->last_filled = plait_max(lane->rq->last_filled, buffer->posted_as);
    buffer->posted_as = 0;
    buffer->length = 0;
    buffer->next = NULL;
    *(lane->arrivals != NULL ? &lane->last_arrival->next : &lane->arrivals) = buffer;
    lane->last_arrival = buffer;
    if (completion->status != IBV_WC_SUCCESS) {
        return;
    }
    lane->received += completion->byte_len > 0;
    if (completion->opcode != IBV_WC_RECV || (completion->wc_flags & IBV_WC_WITH_IMM) == 0 ||
        lane->received > lane->depths.data) {
        lane->received = lane->depths.data + 1; /* nothing may be delivered after a gap */
        plait_verbs_lane_break(lane, PLAIT_ERR_PROTOCOL, "the peer sent what no Plait would");
        return;
    }
    buffer->length = completion->byte_len;
    lane->granted += ntohl(completion->imm_data);
    if (lane->state == PLAIT_VERBS_AWAITING) {
        open_lane(lane);
    }
}

void plait_verbs_lane_complete(plait_verbs_qp_t *qp, const struct ibv_wc *completion)
{
    plait_verbs_lane_t *lane = qp->lane;

    if (completion->status != IBV_WC_SUCCESS) {
        take_error(lane, completion->status);
    }
    if ((completion->wr_id & PLAIT_VERBS_ID_RECEIVE) != 0) {
        take_receive(lane, completion);
    } else if (completion->status == IBV_WC_SUCCESS) {
        plait_verbs_retire(qp, (uint32_t)(completion->wr_id >> PLAIT_VERBS_ID_COUNT_SHIFT));
        if (lane->state == PLAIT_VERBS_PROVING && lane->retired_bytes == lane->posted_bytes) {
            open_lane(lane);
        }
    }
    plait_verbs_lane_wake(lane);
}

/* ---- Reports ---- */

/* A report may poll, and what arrives then waits for the next call. Credits count only once the
 * buffers that brought them are free again. */
static void deliver(plait_verbs_lane_t *lane)
{
    const plait_verbs_buffer_t *last = lane->last_arrival;
    plait_verbs_rq_t *rq = lane->rq;
    uint64_t granted = lane->granted;

    lane->granted = 0;
    for (bool more = lane->arrivals != NULL; more;) {
        plait_verbs_buffer_t *buffer = plait_verbs_take_arrival(lane);

        more = buffer != last;
        if (buffer->length > 0 && lane->reports_to == PLAIT_VERBS_HOST &&
            !lane->iface->base.host->deliver(&lane->base, buffer->data, buffer->length)) {
            lane->reports_to = PLAIT_VERBS_NOBODY;
        }
        lane->owed += buffer->length > 0;
        plait_verbs_pool_put(buffer);
        if (rq->pool.free_count >= rq->repost_batch &&
            (rq->shared != NULL || lane->state < PLAIT_VERBS_BROKEN)) {
            plait_verbs_rq_fill(lane);
        }
    }
    if (granted > lane->terms.credits - lane->credits) {
        plait_verbs_lane_break(lane, PLAIT_ERR_PROTOCOL, "the peer gave back credits not its own");
    } else {
        lane->credits += (uint32_t)granted;
    }
}

/* Only its SENDs matter to a lane that is closed. */
static void drain(plait_verbs_lane_t *lane)
{
    deliver(lane);
    if (lane->state == PLAIT_VERBS_BROKEN || plait_verbs_in_flight(&lane->qps[0]) == 0) {
        plait_verbs_lane_free(lane);
    } else {
        plait_verbs_probe(&lane->qps[0]);
    }
}

void plait_verbs_lane_serve(plait_verbs_lane_t *lane)
{
    plait_uct_host_t *host = lane->iface->base.host;
    bool broken = lane->state == PLAIT_VERBS_BROKEN;

    if (lane->reports_to == PLAIT_VERBS_DRAINING) {
        drain(lane);
        return;
    }
    if (lane->oob_is_dead) {
        lane->iface->oob->hang_up(lane);
    }
    /* All that the NIC has acknowledged must be delivered, and it may be ahead of its completions.
     */
    if (broken && lane->base.domain != NULL) {
        plait_verbs_qp_flush(lane);
    }
    deliver(lane);

    unsigned pieces = plait_verbs_work_collect(&lane->work);

    if (pieces > 0 && lane->reports_to == PLAIT_VERBS_HOST) {
        host->completed(&lane->base, pieces);
    }
    if (lane->state == PLAIT_VERBS_OPEN) {
        plait_verbs_return_credits(lane);
        plait_verbs_work_resume(lane);
    }
    if (lane->reports_to != PLAIT_VERBS_HOST) {
        return;
    }
    if (broken) {
        lane->reports_to = PLAIT_VERBS_NOBODY;
        host->failed(&lane->base, lane->why, lane->reason.text);
    } else if (lane->blocked && plait_verbs_has_room(lane)) {
        lane->blocked = false;
        host->writable(&lane->base);
    }
}

/* ---- Health and closing ---- */

/* An unsignalled request is never heard of again, and an idle queue pair notices nothing.
 *
 * A queue pair also stands still while the peer has no receive for it, or while its NIC waits to
 * send a lost packet again, which takes some firmware half a second. Neither is a failure. So a
 * second queue pair asks too, and while that gets answers, the NIC is left to judge the first. */
static void keep_asking(plait_verbs_lane_t *lane, uint64_t now)
{
    uint64_t idle_ns = lane->iface->base.host->peer_timeout_ns / PLAIT_VERBS_PROBES_PER_TIMEOUT;
    bool only_probes = lane->posted_bytes - lane->retired_bytes <= lane->qp_count;
    uint64_t again_ns = (only_probes ? ASK_SELDOM_NS : ASK_AGAIN_NS) + 2 * lane->rtt_ns;
    unsigned busy = 0;

    plait_verbs_confirm(&lane->base);
    if (lane->posted_bytes == lane->retired_bytes
            ? now - lane->looked_at < idle_ns
            : now - lane->looked_at < again_ns && lane->posted_bytes == lane->asked_bytes) {
        return;
    }
    lane->looked_at = now;
    for (unsigned i = 0; i < lane->qp_count; i++) {
        if (plait_verbs_in_flight(&lane->qps[i]) > 0) {
            plait_verbs_probe(&lane->qps[i]);
            busy++;
        }
    }
    for (unsigned i = 0; i < lane->qp_count && busy < 2; i++) {
        if (plait_verbs_in_flight(&lane->qps[i]) == 0) {
            plait_verbs_probe(&lane->qps[i]);
            busy++;
        }
    }
    lane->asked_bytes = lane->posted_bytes;
}

void plait_verbs_health(plait_uct_lane_t *base, plait_uct_health_t *health)
{
    plait_verbs_lane_t *lane = (plait_verbs_lane_t *)base;

    if (lane->state == PLAIT_VERBS_GREETING) {
        lane->iface->oob->health(lane, health);
        return;
    }
    if (lane->cq != NULL) {
        plait_verbs_poll(lane->cq);
    }

    uint64_t now = lane->iface->base.host->now(lane->iface->base.host);

    if (lane->state == PLAIT_VERBS_OPEN) {
        keep_asking(lane, now);
    } else if (lane->state == PLAIT_VERBS_PROVING &&
               now - lane->looked_at > plait_verbs_patience(lane->iface)) {
        fail_proof(lane); /* some firmware waits far longer than it is told to */
    }

    uint64_t backlog = lane->posted_bytes - lane->retired_bytes;

    *health = (plait_uct_health_t){.delivered = lane->retired_bytes,
                                   .backlog = backlog,
                                   .rtt_ns = lane->rtt_ns,
                                   .waiting = backlog > 0};
}

/* Sends come from the NIC's own buffers, so they may finish after the fence. Pieces may not. */
void plait_verbs_close(plait_uct_lane_t *base, bool deliver)
{
    plait_verbs_lane_t *lane = (plait_verbs_lane_t *)base;

    if (!deliver || lane->state != PLAIT_VERBS_OPEN || lane->work.taken != lane->work.reported) {
        plait_verbs_lane_free(lane);
        return;
    }
    lane->reports_to = PLAIT_VERBS_DRAINING;
    plait_list_append(&lane->iface->draining, &lane->draining_link);
    plait_verbs_lane_serve(lane);
}
