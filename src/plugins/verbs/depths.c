/* The one calculation behind every queue's size. */
#include "base/minmax.h"
#include "plugins/verbs/rules.h"

/* A credit message returns at least a quarter of the depth, and its reader uses none of that before
 * it has posted the receive again, so four spare receives hold all that can be on their way.
 *
 * An error completes every request, signalled or not, so the completions are the sum of both
 * queues. Signalling at half of the smallest resource means that whoever lacks one has a completion
 * coming. */
static plait_verbs_depths_t calculate(uint32_t data)
{
    plait_verbs_depths_t depths = {
        .data = data,
        .send = 2 * data + PLAIT_VERBS_CONTROL,
        .receive = data + PLAIT_VERBS_CREDIT_MESSAGES,
        .send_slots = (uint32_t)plait_max(data / 2, PLAIT_VERBS_LEAST_DEPTH),
        .credit_batch = (data + PLAIT_VERBS_CREDIT_MESSAGES - 1) / PLAIT_VERBS_CREDIT_MESSAGES};

    depths.completions = depths.send + depths.receive;
    depths.signal_every = depths.send_slots / 2;
    return depths;
}

bool plait_verbs_depths(uint32_t wanted, const struct ibv_device_attr *device,
                        plait_verbs_depths_t *depths)
{
    uint64_t most = plait_min(plait_max(wanted, PLAIT_VERBS_LEAST_DEPTH), PLAIT_VERBS_MOST_DEPTH);

    for (uint32_t data = (uint32_t)most; data >= PLAIT_VERBS_LEAST_DEPTH; data--) {
        *depths = calculate(data);
        if ((int)depths->send <= device->max_qp_wr && (int)depths->completions <= device->max_cqe) {
            return true;
        }
    }
    return false;
}
