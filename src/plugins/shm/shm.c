/* The shared-memory transport as a component: its settings, its one device and its operations. */
#include "shm.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define NETWORK_NAMESPACE "/proc/thread-self/ns/net"

static const plait_uct_setting_t settings[] = {
    [SHM_SETTING_BUDGET] = {.name = "PLAIT_SHM_BUDGET",
                            .default_value = "1536k",
                            .help = "shared memory with which a worker widens its busiest lanes",
                            .type = PLAIT_UCT_SETTING_BYTES,
                            .max = UINT64_C(1) << 40},
    [SHM_SETTING_CROSS_READ] = {.name = "PLAIT_SHM_CROSS_READ",
                                .default_value = "y",
                                .help = "let large transfers use process_vm_readv",
                                .type = PLAIT_UCT_SETTING_BOOL},
};

/* Peers meet at an abstract socket, so they need the same kernel and network namespace, and the
 * same layout. The user is left out, since one user has other numbers in other namespaces. */
static plait_status_t identify_network(uint64_t *network, plait_uct_reason_t *reason)
{
    uint8_t boot[36];
    struct stat space;
    int fd = plait_off_standard(open(BOOT_ID, O_RDONLY | O_CLOEXEC));
    bool known = fd >= 0 && read(fd, boot, sizeof(boot)) == sizeof(boot);
    plait_status_t status = known ? PLAIT_OK : shm_explain_errno(reason, "read " BOOT_ID);

    if (fd >= 0) {
        close(fd);
    }
    if (!known) {
        return status;
    }
    if (stat(NETWORK_NAMESPACE, &space) != 0) {
        return shm_explain_errno(reason, "find " NETWORK_NAMESPACE);
    }

    *network = SHM_HELLO ^ (space.st_ino << 8);
    for (size_t i = 0; i < sizeof(boot); i++) {
        *network = (*network ^ boot[i]) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return PLAIT_OK;
}

static plait_status_t shm_list_devices(const plait_uct_value_t *values,
                                       plait_uct_device_callback_t report, void *list,
                                       plait_uct_reason_t *reason)
{
    plait_uct_device_t device = {
        .name = SHM_DEVICE, .bandwidth_mbps = 100000, .flags = PLAIT_UCT_DEVICE_HOST_ONLY};
    plait_status_t status = identify_network(&device.network, reason);
    unsigned scope = values[SHM_SETTING_CROSS_READ].number != 0 ? shm_barring_scope() : 0;
    char detail[PLAIT_UCT_TEXT_SIZE];
    int length = snprintf(detail, sizeof(detail), "host %016" PRIx64, device.network);

    if (scope != 0) {
        snprintf(detail + length, sizeof(detail) - (size_t)length,
                 "; large messages from ordinary memory are copied twice, since "
                 "kernel.yama.ptrace_scope is %u and not 0",
                 scope);
    }
    if (status == PLAIT_OK) {
        report(list, &device, detail, NULL);
    }
    return status;
}

static plait_status_t shm_open_iface(plait_uct_host_t *host, plait_uct_device_t *devices,
                                     unsigned count, plait_uct_iface_t **result,
                                     plait_uct_reason_t *reason)
{
    struct {
        uint64_t name;
        uint64_t token;
    } drawn;
    shm_iface_t *iface;
    plait_status_t status;

    if (getrandom(&drawn, sizeof(drawn), 0) < 0) {
        return shm_explain_errno(reason, "get random numbers");
    }

    iface = calloc(1, sizeof(*iface));
    if (iface == NULL) {
        return shm_explain(reason, PLAIT_ERR_NO_MEMORY, "no memory for the interface");
    }

    iface->base.host = host;
    iface->budget = (int64_t)host->settings[SHM_SETTING_BUDGET].number;
    iface->next_token = drawn.token;
    status = shm_listen(iface, drawn.name, reason);
    if (status != PLAIT_OK) {
        free(iface);
        return status;
    }

    for (unsigned i = 0; i < count; i++) {
        devices[i].address_length = sizeof(drawn.name);
        memcpy(devices[i].address, &drawn.name, sizeof(drawn.name));
    }
    *result = &iface->base;
    return PLAIT_OK;
}

static void shm_destroy(plait_uct_iface_t *base)
{
    shm_iface_t *iface = shm_iface_of(base);

    base->host->unwatch(base->host, &iface->listener);
    shm_free_exposures(iface);
    free(iface->call);
    free(iface->lanes);
    free(iface);
}

const plait_uct_component_t plait_component = {
    .abi = PLAIT_UCT_ABI,
    .kind = PLAIT_UCT_TRANSPORT,
    .name = "shm",
    .local = true,
    .priority = 100,
    .eager_limit = 32 << 10,
    .settings = settings,
    .setting_count = sizeof(settings) / sizeof(settings[0]),
    .ops = {.list_devices = shm_list_devices,
            .open = shm_open_iface,
            .destroy = shm_destroy,
            .progress = shm_progress,
            .arm = shm_arm,
            .connect = shm_connect,
            .close = shm_close,
            .reserve = shm_reserve,
            .commit = shm_commit,
#ifdef __SSE2__
            .fill = shm_fill,
#endif
            .unread = shm_unread,
            .expose = shm_expose,
            .withdraw = shm_withdraw,
            .read = shm_read,
            .allocate = shm_allocate,
            .release = shm_release,
            .attach = shm_attach,
            .detach = shm_detach,
            .mark_closed = shm_mark_closed,
            .hold = shm_hold,
            .replace = shm_replace},
};
