/* Carries out posted work, in the least helpful order that the specification allows. */
#include "model.h"

#include <time.h>

#define FOR_EACH_WITH_WORK(name)                                                                   \
    for (pair_t *name = next_with_work(fabric->pairs); name != NULL;                               \
         name = next_with_work(name + 1))

static pair_t *next_with_work(const pair_t *from)
{
    for (size_t index = (size_t)(from - fabric->pairs); index < fabric->pair_count; index++) {
        const bool *found = memchr(&fabric->has_work[index], true, fabric->pair_count - index);

        if (found == NULL) {
            break;
        }
        index = (size_t)(found - fabric->has_work);
        if (fabric->pairs[index].is.owner != 0) {
            return &fabric->pairs[index];
        }
        fabric->has_work[index] = false;
    }
    return NULL;
}

static request_t *request_at(pair_t *pair, uint32_t count)
{
    return &pair->requests[count % MAX_REQUESTS];
}

static bool has_link(const pair_t *pair)
{
    const strict_device_t *device = device_of(pair);

    return !pair->is.context->dead && !device->cut && device->port.state == IBV_PORT_ACTIVE;
}

/* Whether the path that `from` was given ends at the port, and the address, of `to`. */
static bool leads_to(const pair_t *from, const pair_t *to)
{
    const struct ibv_ah_attr *path = &from->attr.ah_attr;
    const strict_device_t *here = device_of(from);
    const strict_device_t *there = device_of(to);
    const struct ibv_gid_entry *source = &here->gids[path->grh.sgid_index % STRICT_GIDS];
    const struct ibv_gid_entry *target =
        &there->gids[to->attr.ah_attr.grh.sgid_index % STRICT_GIDS];
    const uint16_t keys[] = {here->pkeys[from->attr.pkey_index], there->pkeys[to->attr.pkey_index]};

    if (!is_routed(here, path, there) || here->kind != there->kind ||
        (keys[0] ^ keys[1]) & 0x7fff || !((keys[0] | keys[1]) & 0x8000) ||
        (here->kind == STRICT_INFINIBAND && path->dlid != there->port.lid)) {
        return false;
    }
    if (!path->is_global) {
        return !(there->port.flags & IBV_QPF_GRH_REQUIRED);
    }
    return !is_hole(source) && source->gid_type == target->gid_type &&
           memcmp(path->grh.dgid.raw, target->gid.raw, sizeof(target->gid.raw)) == 0;
}

static pair_t *addressee(const pair_t *pair)
{
    const uint32_t index = pair->attr.dest_qp_num - FIRST_QP_NUMBER;

    return index < fabric->pair_count && fabric->pairs[index].is.owner != 0 ? &fabric->pairs[index]
                                                                            : NULL;
}

static bool passes(const pair_t *end, uint32_t length)
{
    const uint32_t mtu = 128U << end->attr.path_mtu;
    const uint32_t largest = device_of(end)->largest_packet;

    return largest == 0 || (length < mtu ? length : mtu) <= largest;
}

/* The queue pair that gets the request and whose answer comes back, or NULL. */
static pair_t *responder(const pair_t *pair, const request_t *request)
{
    pair_t *peer = addressee(pair);
    const uint32_t length = request->local.length;

    return peer != NULL &&
                   (peer->attr.qp_state == IBV_QPS_RTR || peer->attr.qp_state == IBV_QPS_RTS) &&
                   peer->attr.dest_qp_num == pair->verbs.qp_num &&
                   peer->attr.rq_psn == pair->attr.sq_psn && has_link(pair) && has_link(peer) &&
                   leads_to(pair, peer) && leads_to(peer, pair) && passes(pair, length) &&
                   passes(peer, length) && is_alive(peer->is.owner)
               ? peer
               : NULL;
}

static bool has_run_out_of_retries(pair_t *pair)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    const uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    if (pair->unanswered_since == 0) {
        pair->unanswered_since = now;
    }
    return now - pair->unanswered_since >
           (4096ULL << pair->attr.timeout) * (pair->attr.retry_cnt + 1U);
}

static void retire(pair_t *pair)
{
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ};
    const request_t *request = request_at(pair, pair->retired++);

    if (request->status != IBV_WC_SUCCESS || (request->verbs.send_flags & IBV_SEND_SIGNALED)) {
        complete(pair->verbs.send_cq, (completion_t){{.wr_id = request->verbs.wr_id,
                                                      .status = request->status,
                                                      .opcode = opcodes[request->verbs.opcode],
                                                      .byte_len = 0xdeadbeef},
                                                     pair,
                                                     pair->retired});
    }
}

void fail_pair(pair_t *pair)
{
    const bool is_new = pair->attr.qp_state != IBV_QPS_ERR;

    pair->attr.qp_state = IBV_QPS_ERR;
    pair->failing = false;
    pair->started = pair->posted;
    while (pair->retired != pair->posted) {
        request_t *request = request_at(pair, pair->retired);

        if (request->status == IBV_WC_SUCCESS) {
            request->status = IBV_WC_WR_FLUSH_ERR;
            counts_of(pair)->flushed++;
        }
        retire(pair);
    }
    flush_receives(pair);
    if (is_new && pair->verbs.srq != NULL) {
        raise_on_pair(pair, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

void place_late_write(pair_t *pair, bool on_gpu)
{
    late_write_t *late = &pair->late[on_gpu];

    move(pair->is.owner, late->to, this_process, late->bytes, late->length);
    *late = (late_write_t){0};
}

void place_late_writes(pair_t *pair)
{
    place_late_write(pair, false);
    place_late_write(pair, true);
}

static enum ibv_wc_status send_to(pair_t *peer, const pair_t *pair, const request_t *request,
                                  const uint8_t *data)
{
    const receive_t *receive = &peer->filling;
    const uint32_t length = request->local.length + request->second.length;
    const uint8_t *rest = translate(pair, &request->second, 0, NULL);

    if (request->second.length != 0 && rest == NULL) {
        return IBV_WC_LOC_PROT_ERR;
    }
    if (!peer->is_filling) {
        breach("a SEND found no receive");
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }

    uint8_t *to = translate(peer, &receive->local, IBV_ACCESS_LOCAL_WRITE, NULL);
    if (length != 0 && (to == NULL || length > receive->local.length)) {
        breach("a receive is not registered, or is too short for %u bytes", length);
        return IBV_WC_REM_OP_ERR;
    }

    place_late_write(peer, false);
    move(peer->is.owner, to, pair->is.owner, data, request->local.length);
    if (request->second.length != 0) {
        move(peer->is.owner, to + request->local.length, pair->is.owner, rest,
             request->second.length);
    }
    peer->is_filling = false;
    counts_of(pair)->sent_bytes += length;
    complete(peer->verbs.recv_cq,
             (completion_t){
                 {.wr_id = receive->id,
                  .opcode = IBV_WC_RECV,
                  .byte_len = length,
                  .imm_data = request->verbs.imm_data,
                  .wc_flags = request->verbs.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0},
                 peer,
                 0});
    return IBV_WC_SUCCESS;
}

/* One half of a READ or a WRITE. The back half lands first. */
static enum ibv_wc_status access_half(pair_t *peer, const pair_t *pair, const request_t *request,
                                      uint8_t *here)
{
    const bool writes = request->verbs.opcode == IBV_WR_RDMA_WRITE;
    const struct ibv_sge range = {request->verbs.wr.rdma.remote_addr, request->local.length,
                                  request->verbs.wr.rdma.rkey};
    const size_t start = request->stage == POSTED ? range.length / 2 : 0;
    const size_t length = request->stage == POSTED ? range.length - start : range.length / 2;
    const region_t *region;
    uint8_t *there =
        translate(peer, &range, writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ, &region);

    if (there == NULL) {
        counts_of(peer)->refused_accesses++;
        raise_on_pair(peer, IBV_EVENT_QP_ACCESS_ERR);
        fail_pair(peer);
        return IBV_WC_REM_ACCESS_ERR;
    }

    place_late_write(peer, region->on_gpu);
    if (writes) {
        late_write_t *held = &peer->late[region->on_gpu];
        const size_t late = length < sizeof(held->bytes) ? length : sizeof(held->bytes);

        *held = (late_write_t){.region = region, .to = there + start, .length = late};
        move(this_process, held->bytes, pair->is.owner, here + start, late);
        move(peer->is.owner, there + start + late, pair->is.owner, here + start + late,
             length - late);
        peer->late_polls = LATE_POLLS;
        give_work(peer);
        counts_of(pair)->written_bytes += length;
    } else {
        move(pair->is.owner, here + start, peer->is.owner, there + start, length);
        count_opening(region);
        counts_of(pair)->read_bytes += length;
    }
    return IBV_WC_SUCCESS;
}

static bool is_agreed(const pair_t *pair, const pair_t *peer, uint32_t length)
{
    if (pair->attr.path_mtu != peer->attr.path_mtu) {
        return !breach("the two ends have different path MTUs");
    }
    if (pair->attr.max_rd_atomic > peer->attr.max_dest_rd_atomic) {
        return !breach("%u READs may be sent to an end that answers %u", pair->attr.max_rd_atomic,
                       peer->attr.max_dest_rd_atomic);
    }
    if (length > device_of(pair)->port.max_msg_sz || length > device_of(peer)->port.max_msg_sz) {
        return !breach("a message of %u bytes is too long for a port", length);
    }
    return true;
}

static bool is_send(const request_t *request)
{
    return request->verbs.opcode == IBV_WR_SEND || request->verbs.opcode == IBV_WR_SEND_WITH_IMM;
}

static enum ibv_wc_status carry_out(pair_t *peer, const pair_t *pair, request_t *request)
{

    uint8_t *here =
        (request->verbs.send_flags & IBV_SEND_INLINE) || request->local.length == 0
            ? request->copy
            : translate(pair, &request->local,
                        request->verbs.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0,
                        NULL);

    /* No breach, since ending a registration is a way to stop the work that uses it. */
    if (here == NULL) {
        return IBV_WC_LOC_PROT_ERR;
    }
    if (!is_agreed(pair, peer, request->local.length + request->second.length)) {
        return IBV_WC_REM_INV_REQ_ERR;
    }
    return is_send(request) ? send_to(peer, pair, request, here)
                            : access_half(peer, pair, request, here);
}

/* Seven retries mean for ever. With fewer, a SEND that finds no receive goes on to fail. */
static bool send_waits(pair_t *peer, const pair_t *pair, request_t *request)
{
    if (!take_receive(peer)) {
        counts_of(peer)->not_ready += !request->has_waited;
        request->has_waited = true;
        return pair->attr.rnr_retry == 7;
    }
    fabric->controls.stalled += fabric->controls.stall_sends && request->local.length > PAGE;
    return fabric->controls.stall_sends && request->local.length > PAGE;
}

/* False if it could not move. */
static bool advance(pair_t *pair, request_t *request)
{
    pair_t *peer = responder(pair, request);

    if (peer == NULL && !has_run_out_of_retries(pair)) {
        return false;
    }
    pair->unanswered_since = 0;
    if (peer != NULL && ((request->is_lost && !device_of(pair)->resends) ||
                         (is_send(request) && send_waits(peer, pair, request)))) {
        return false;
    }

    const bool stalls = fabric->controls.stall && request->local.length > PAGE;
    if (peer != NULL && stalls && request->stage == HALF_DONE) {
        fabric->controls.stalled++;
        return false;
    }
    request->status = peer != NULL ? carry_out(peer, pair, request) : IBV_WC_RETRY_EXC_ERR;
    if (is_send(request) && request->status == IBV_WC_SUCCESS && request->local.length > 0 &&
        device_of(pair)->repeats > 0) {
        pair->is.context->device->repeats--;
        request->verbs.imm_data = 0;
        return true;
    }
    request->stage =
        is_send(request) || request->status != IBV_WC_SUCCESS ? DONE : request->stage + 1;
    return true;
}

/* Later work passes the READs that are half done, unless it carries a fence. */
static bool start_work(pair_t *pair, unsigned reads)
{
    bool moved = false;

    while (pair->started != pair->posted && pair->attr.qp_state == IBV_QPS_RTS) {
        request_t *request = request_at(pair, pair->started);
        const bool is_read = request->verbs.opcode == IBV_WR_RDMA_READ;

        if ((reads != 0 && (request->verbs.send_flags & IBV_SEND_FENCE)) ||
            (is_read && reads == pair->attr.max_rd_atomic) || !advance(pair, request)) {
            break;
        }
        moved = true;
        reads += is_read;
        pair->started += is_read || request->stage == DONE;
        if (request->status != IBV_WC_SUCCESS) {
            break;
        }
    }
    return moved;
}

static bool step(pair_t *pair)
{
    bool moved = pair->failing || pair->attr.qp_state == IBV_QPS_ERR;
    bool failed = pair->attr.qp_state == IBV_QPS_ERR;
    unsigned reads = 0;

    for (uint32_t i = pair->retired; !failed && i != pair->started; i++) {
        request_t *request = request_at(pair, i);

        moved |= request->stage == HALF_DONE && reads == 0 && advance(pair, request);
        reads += request->stage == HALF_DONE;
        failed = request->status != IBV_WC_SUCCESS;
    }
    moved |= !failed && start_work(pair, reads);

    while (pair->retired != pair->started && request_at(pair, pair->retired)->stage == DONE &&
           request_at(pair, pair->retired)->status == IBV_WC_SUCCESS) {
        retire(pair);
    }
    for (uint32_t i = pair->retired; i != pair->started; i++) {
        failed |= request_at(pair, i)->status != IBV_WC_SUCCESS;
    }
    if (failed || pair->failing) {
        fail_pair(pair);
    }
    return moved;
}

/* Nothing holds a WRITE back for good. */
void age_late_writes(void)
{
    FOR_EACH_WITH_WORK (pair) {
        if (pair->late_polls > 0 && --pair->late_polls == 0) {
            place_late_writes(pair);
        }
    }
}

bool run_once(void)
{
    bool moved = false;

    FOR_EACH_WITH_WORK (pair) {
        fabric->has_work[pair - fabric->pairs] = false;
        if (pair->is.context->dead || !is_alive(pair->is.owner)) {
            continue;
        }
        if (pair->retired != pair->posted || pair->failing) {
            moved |= step(pair);
        }
        if (pair->retired != pair->posted || pair->late[0].length + pair->late[1].length != 0) {
            give_work(pair);
        }
    }
    fabric->busy = next_with_work(fabric->pairs) != NULL;
    return moved;
}

void run_to_the_end(void)
{
    while (run_once()) {
    }
}

/* Otherwise the work waits for a poll, so that a buffer that is reused too soon shows. */
void run_to_the_end_if_anyone_sleeps(const pair_t *pair)
{
    const pair_t *peer = addressee(pair);

    if (((queue_t *)pair->verbs.send_cq)->armed ||
        (peer != NULL && ((queue_t *)peer->verbs.recv_cq)->armed)) {
        run_to_the_end();
    }
}
