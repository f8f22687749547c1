/* Completion queues, which hold exactly as much as was asked for. */
#include "model.h"

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    LOCKED;
    const int error = check_use(&((context_t *)context)->is);
    queue_t *queue = FREE_SLOT(queue);

    if (cqe < 1 || cqe > ((context_t *)context)->device->limits.max_cqe || comp_vector != 0) {
        return refuse(breach("a completion queue of %d is beyond the device's limits", cqe));
    }
    if (error != 0 || queue == NULL) {
        return refuse(error != 0 ? error : ENOMEM);
    }

    memset(queue, 0, offsetof(queue_t, ring));
    adopt(&queue->is, context);
    queue->verbs = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    if (channel != NULL) {
        ((channel_t *)channel)->is.users++;
    }
    return &queue->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    LOCKED;
    channel_t *channel = (channel_t *)cq->channel;

    if (!release(&((queue_t *)cq)->is, "completion queue")) {
        return EBUSY;
    }
    mailbox_purge(&((context_t *)cq->context)->events, cq);
    if (channel != NULL) {
        mailbox_purge(&channel->events, cq);
        channel->is.users--;
    }
    return 0;
}

static completion_t *entry(queue_t *queue, uint32_t count)
{
    return &queue->ring[count % (uint32_t)queue->verbs.cqe];
}

void complete(struct ibv_cq *cq, completion_t completion)
{
    queue_t *queue = (queue_t *)cq;
    const struct ibv_async_event event = {.element.cq = cq, .event_type = IBV_EVENT_CQ_ERR};
    const struct ibv_wc known = completion.verbs;

    if (queue->overrun || queue->added - queue->taken == (uint32_t)cq->cqe) {
        breach("a completion queue of %d has overrun", cq->cqe);
        queue->overrun = true;
        mailbox_put(&queue->is.context->events, queue->is.owner, event);
        return;
    }

    if (known.status != IBV_WC_SUCCESS) {
        memset(&completion.verbs, queue->added % 2 != 0 ? 0xa5 : 0x5a, sizeof(completion.verbs));
        completion.verbs.wr_id = known.wr_id;
        completion.verbs.status = known.status;
    }
    completion.verbs.qp_num = completion.pair->verbs.qp_num;
    *entry(queue, queue->added) = completion;
    queue->added++;
    if (queue->armed) {
        queue->armed = false;
        mailbox_put(&((channel_t *)cq->channel)->events, queue->is.owner, event);
    }
}

void remove_completions(struct ibv_cq *cq, const pair_t *pair)
{
    queue_t *queue = (queue_t *)cq;
    uint32_t kept = queue->taken;

    for (uint32_t i = queue->taken; i != queue->added; i++) {
        if (entry(queue, i)->pair != pair) {
            *entry(queue, kept++) = *entry(queue, i);
        }
    }
    queue->added = kept;
}

int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *results)
{
    queue_t *queue = (queue_t *)cq;
    int count = 0;

    if (!fabric->busy && queue->added == queue->taken) {
        return 0;
    }

    LOCKED;
    if (check_use(&queue->is) == EINVAL || queue->overrun) {
        return -1;
    }
    run_once();
    while (count < capacity && queue->taken != queue->added) {
        const completion_t *completion = entry(queue, queue->taken++);

        results[count++] = completion->verbs;
        if (completion->frees_up_to != 0) {
            completion->pair->freed = completion->frees_up_to;
        } else {
            completion->pair->receives_freed++;
        }
    }
    return count;
}

/* What completes before this call returns raises no event, so the caller has to poll again. */
int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    LOCKED;

    if (check_use(&((queue_t *)cq)->is) == EINVAL || cq->channel == NULL || solicited_only) {
        return breach("a queue was armed with no channel, or for solicited events only");
    }
    run_to_the_end();
    ((queue_t *)cq)->armed = true;
    return 0;
}
