/* Opening components for a worker, and giving them their turns. */
#include "base/minmax.h"
#include "core/link/records.h"

#define SPARE_BLOCKS 160 /* a full window's worth */

static plait_status_t host_watch(plait_uct_host_t *host, plait_uct_watch_t *watch, uint32_t events)
{
    return plait_poller_watch(plait_worker_poller(plait_iface_of(host)->worker), watch, events);
}

static void host_unwatch(plait_uct_host_t *host, plait_uct_watch_t *watch)
{
    plait_poller_unwatch(plait_worker_poller(plait_iface_of(host)->worker), watch);
}

static void host_poll_now(plait_uct_host_t *host)
{
    plait_worker_poll_soon(plait_iface_of(host)->worker);
}

static uint64_t host_now(plait_uct_host_t *host)
{
    return plait_iface_of(host)->worker->now;
}

PLAIT_PRINTF(3, 4)
static void host_log(plait_uct_host_t *host, plait_uct_log_level_t level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    plait_logv(&plait_iface_of(host)->worker->settings->log, level, format, args);
    va_end(args);
}

static plait_status_t open_iface(plait_worker_t *worker, const plait_module_t *module,
                                 plait_host_binder_t bind)
{
    plait_iface_t *iface = &link_of(worker)->ifaces[link_of(worker)->iface_count++];
    const char *name = module->component->name;
    plait_uct_reason_t reason = {""};
    unsigned room =
        module->component->ops.watch_devices != NULL ? PLAIT_UCT_MAX_DEVICES : module->device_count;

    iface->host = (plait_uct_host_t){.settings = module->settings,
                                     .worker_id = worker->id,
                                     .peer_timeout_ns = worker->settings->peer_timeout_ns,
                                     .watch = host_watch,
                                     .unwatch = host_unwatch,
                                     .poll_now = host_poll_now,
                                     .now = host_now,
                                     .log = host_log};
    bind(&iface->host, worker->context, module->component);
    iface->worker = worker;
    iface->component = module->component;
    if (room > 0) {
        iface->devices = calloc(room, sizeof *iface->devices);
        if (iface->devices == NULL) {
            return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory to open %s", name);
        }
        for (; iface->device_count < module->device_count; iface->device_count++) {
            iface->devices[iface->device_count] = module->devices[iface->device_count];
        }
    }
    plait_status_t status = module->component->ops.open(&iface->host, iface->devices,
                                                        iface->device_count, &iface->uct, &reason);

    if (status == PLAIT_OK) {
        return PLAIT_OK;
    }
    iface->uct = NULL;
    /* Going on without a transport for want of memory or descriptors would only hide the lack. */
    if (module->required || status == PLAIT_ERR_NO_MEMORY || status == PLAIT_ERR_LIMIT) {
        return plait_fail(status, "cannot open %s: %s", name, reason.text);
    }
    plait_log(&worker->settings->log, PLAIT_UCT_LOG_WARN, "going on without %s: %s", name,
              reason.text);
    return PLAIT_OK;
}

void plait_link_init(plait_worker_t *worker, const plait_link_hooks_t *hooks)
{
    link_of(worker)->hooks = hooks;
    link_of(worker)->block_pool =
        (plait_pool_t){.item_size = PLAIT_BLOCK_SIZE, .room = SPARE_BLOCKS};
    plait_list_init(&link_of(worker)->awake);
}

plait_status_t plait_ifaces_open(plait_worker_t *worker, plait_host_binder_t bind)
{
    static const plait_module_t self = {.component = &plait_self_component, .required = true};
    const plait_registry_t *registry = &worker->context->registry;
    unsigned self_index = registry->transport_count;
    unsigned count = self_index + 1 + registry->cm_count;
    plait_status_t status = PLAIT_OK;

    link_of(worker)->ifaces = calloc(count, sizeof *link_of(worker)->ifaces);
    if (link_of(worker)->ifaces == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a worker");
    }
    link_of(worker)->self_index = self_index;
    for (unsigned i = 0; i < self_index; i++) {
        link_of(worker)->ring_count += registry->transports[i].component->ops.reserve != NULL;
    }
    for (unsigned i = 0; i < count && status == PLAIT_OK; i++) {
        status = open_iface(worker,
                            i < self_index    ? &registry->transports[i]
                            : i == self_index ? &self
                                              : &registry->cms[i - self_index - 1],
                            bind);
    }
    return status;
}

void plait_link_cleanup(plait_worker_t *worker)
{
    for (unsigned i = link_of(worker)->iface_count; i-- > 0;) {
        plait_iface_t *iface = &link_of(worker)->ifaces[i];

        if (iface->uct != NULL) {
            iface->component->ops.destroy(iface->uct);
        }
        free(iface->devices);
    }
    free(link_of(worker)->ifaces);
    plait_pool_cleanup(&link_of(worker)->block_pool);
}

void plait_ifaces_review(plait_worker_t *worker)
{
    struct plait_polled *polled = link_of(worker)->polled;

    for (unsigned i = 0; i < link_of(worker)->iface_count; i++) {
        const plait_iface_t *iface = &link_of(worker)->ifaces[i];

        if (iface->lane_count > 0 && iface->component->ops.progress != NULL) {
            *polled++ = (struct plait_polled){iface->component->ops.progress, iface->uct};
        }
    }
    polled->progress = NULL;
    link_of(worker)->lanes_changed = false;
}

plait_iface_t *plait_iface_find(plait_worker_t *worker, const char *name)
{
    for (unsigned i = 0; i <= link_of(worker)->self_index; i++) {
        plait_iface_t *iface = &link_of(worker)->ifaces[i];

        if (iface->uct != NULL && strcmp(iface->component->name, name) == 0) {
            return iface;
        }
    }
    return NULL;
}

void plait_ifaces_progress_idle(plait_worker_t *worker, unsigned *work)
{
    for (unsigned i = 0; i < link_of(worker)->iface_count; i++) {
        const plait_iface_t *iface = &link_of(worker)->ifaces[i];

        if (iface->lane_count == 0 && iface->uct != NULL &&
            iface->component->ops.progress != NULL) {
            *work += iface->component->ops.progress(iface->uct);
        }
    }
}

uint64_t plait_ifaces_arm(plait_worker_t *worker)
{
    uint64_t limit = PLAIT_UCT_FOREVER;

    for (unsigned i = 0; i < link_of(worker)->iface_count && limit > 0; i++) {
        const plait_iface_t *iface = &link_of(worker)->ifaces[i];

        if (iface->uct != NULL && iface->component->ops.arm != NULL) {
            limit = plait_min(limit, iface->component->ops.arm(iface->uct));
        }
    }
    return limit;
}
