/* The built-in transport of endpoints to their own worker: a lane that delivers to itself. */
#include "base/minmax.h"
#include "core/link/lane.h"

#define BATCH_SIZE ((size_t)128 << 10)

/* Frames, each behind its length and padded to 8 bytes. */
typedef struct batch {
    size_t used;
    _Alignas(8) uint8_t data[BATCH_SIZE];
} batch_t;

typedef struct self_iface {
    plait_uct_iface_t base;
    plait_list_t loaded; /* lanes with frames to deliver */
} self_iface_t;

/* One batch is filled while the other is delivered. */
typedef struct self_lane {
    plait_uct_lane_t base;
    self_iface_t *iface;
    plait_list_t link;
    bool refused;
    batch_t *filling;
    batch_t batches[2];
} self_lane_t;

static self_lane_t *self_of(plait_uct_lane_t *lane)
{
    return plait_container_of(lane, self_lane_t, base);
}

static self_iface_t *self_iface_of(plait_uct_iface_t *iface)
{
    return plait_container_of(iface, self_iface_t, base);
}

static size_t footprint(size_t length)
{
    return sizeof length + (length + 7) / 8 * 8;
}

static size_t room_in(const batch_t *batch)
{
    return plait_excess(BATCH_SIZE - batch->used, sizeof(size_t));
}

static uint8_t *next_frame(batch_t *batch)
{
    return batch->data + batch->used + sizeof(size_t);
}

static void keep_ready(self_lane_t *self)
{
    self->base.ready =
        room_in(self->filling) >= PLAIT_UCT_SHORT_FRAME ? next_frame(self->filling) : NULL;
}

static uint8_t *self_reserve(plait_uct_lane_t *lane, size_t least, size_t *most)
{
    self_lane_t *self = self_of(lane);
    size_t room = room_in(self->filling);

    if (room < least) {
        self->refused = true;
        return NULL;
    }
    *most = plait_min(*most, room);
    return next_frame(self->filling);
}

static void self_commit(plait_uct_lane_t *lane, size_t length)
{
    self_lane_t *self = self_of(lane);

    if (self->filling->used == 0) {
        plait_list_append(&self->iface->loaded, &self->link);
        plait_worker_needs_progress(lane->owner->iface->worker);
    }
    memcpy(self->filling->data + self->filling->used, &length, sizeof length);
    self->filling->used += footprint(length);
    keep_ready(self);
}

static unsigned self_progress(plait_uct_iface_t *iface)
{
    plait_list_t *link = plait_list_pop(&self_iface_of(iface)->loaded);

    if (link == NULL) {
        return 0;
    }
    self_lane_t *self = plait_container_of(link, self_lane_t, link);
    batch_t *full = self->filling;
    size_t length = 0;

    self->filling = &self->batches[full == &self->batches[0]];
    self->filling->used = 0;
    keep_ready(self);
    if (self->refused) {
        self->refused = false;
        iface->host->writable(&self->base);
    }
    for (size_t offset = 0; offset < full->used; offset += footprint(length)) {
        memcpy(&length, full->data + offset, sizeof length);
        iface->host->deliver(&self->base, full->data + offset + sizeof length, length);
    }
    return 1;
}

static uint64_t self_arm(plait_uct_iface_t *iface)
{
    return plait_list_empty(&self_iface_of(iface)->loaded) ? PLAIT_UCT_FOREVER : 0;
}

static void self_close(plait_uct_lane_t *lane, bool deliver)
{
    (void)deliver;
    plait_list_remove(&self_of(lane)->link);
    free(self_of(lane));
}

static plait_status_t self_open(plait_uct_host_t *host, plait_uct_device_t *devices, unsigned count,
                                plait_uct_iface_t **iface, plait_uct_reason_t *reason)
{
    self_iface_t *self = malloc(sizeof *self);

    (void)devices;
    (void)count;
    if (self == NULL) {
        *reason = (plait_uct_reason_t){"memory ran out"};
        return PLAIT_ERR_NO_MEMORY;
    }
    self->base.host = host;
    plait_list_init(&self->loaded);
    *iface = &self->base;
    return PLAIT_OK;
}

static void self_destroy(plait_uct_iface_t *iface)
{
    free(self_iface_of(iface));
}

const plait_uct_component_t plait_self_component = {
    .abi = PLAIT_UCT_ABI,
    .name = "self",
    .local = true,
    .ops = {.open = self_open,
            .destroy = self_destroy,
            .progress = self_progress,
            .arm = self_arm,
            .close = self_close,
            .reserve = self_reserve,
            .commit = self_commit},
};

plait_uct_lane_t *plait_self_channel(plait_iface_t *iface)
{
    self_lane_t *self = calloc(1, sizeof *self);

    if (self == NULL) {
        return NULL;
    }
    self->iface = self_iface_of(iface->uct);
    self->filling = &self->batches[0];
    plait_list_init(&self->link);
    return &self->base;
}
