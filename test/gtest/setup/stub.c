/* A module that moves no data, and takes its name and its flaws from the name of its file.
 *
 *   cm*      a connection manager        old      built for another ABI
 *   fast*    has a high priority         partial  lacks an operation
 *   failing  cannot list its devices     liar     calls itself something else
 *   crowded  has 300 devices             sloppy   has a setting with a bad default
 *   memory   a memory type without its operations
 *
 * Any other is a transport with the devices net0, net1, docker0 and dead0. The address of each
 * shows the numbers that the settings were parsed to. */
#include <plait/uct.h>

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char name[PLAIT_NAME_SIZE];

static plait_uct_setting_t settings[] = {
    {"PLAIT_STUB_BYTES", "auto", "a size", .type = PLAIT_UCT_SETTING_BYTES},
    {"PLAIT_STUB_TIME", "0", "a time", .type = PLAIT_UCT_SETTING_TIME},
    {"PLAIT_STUB_COUNT", "2", "a count", .type = PLAIT_UCT_SETTING_COUNT, .min = 2, .max = 100},
    {"PLAIT_STUB_BOOL", "n", "a truth", .type = PLAIT_UCT_SETTING_BOOL},
    {"PLAIT_STUB_CHOICE", "try", "a choice", PLAIT_UCT_SETTING_CHOICE, .choices = "try,off,on"},
};

static bool named(const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static plait_status_t list_devices(const plait_uct_value_t *values,
                                   plait_uct_device_callback_t report, void *list,
                                   plait_uct_reason_t *reason)
{
    static const char *const names[] = {"net0", "net1", "docker0", "dead0"};
    plait_uct_device_t device = {.address_length = 1};
    char detail[PLAIT_UCT_TEXT_SIZE];

    if (named("failing")) {
        snprintf(reason->text, sizeof(reason->text), "the driver is not loaded");
        return PLAIT_ERR_SYSTEM;
    }
    snprintf(
        detail, sizeof(detail),
        "BYTES %" PRIu64 " TIME %" PRIu64 " COUNT %" PRIu64 " BOOL %" PRIu64 " CHOICE %" PRIu64,
        values[0].number, values[1].number, values[2].number, values[3].number, values[4].number);
    for (unsigned i = 0; i < (named("crowded") ? 300 : 4); i++) {
        if (named("crowded")) {
            snprintf(device.name, sizeof(device.name), "veth%u", i);
        } else {
            snprintf(device.name, sizeof(device.name), "%s", names[i]);
        }
        report(list, &device, detail, strcmp(device.name, "dead0") == 0 ? "it is down" : NULL);
    }
    return PLAIT_OK;
}

static plait_status_t open_iface(plait_uct_host_t *host, plait_uct_device_t *devices,
                                 unsigned count, plait_uct_iface_t **iface,
                                 plait_uct_reason_t *reason)
{
    (void)devices, (void)count, (void)reason;
    *iface = calloc(1, sizeof(**iface));
    if (*iface == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    (*iface)->host = host;
    return PLAIT_OK;
}

static void destroy_iface(plait_uct_iface_t *iface)
{
    free(iface);
}

static plait_status_t dial(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                           plait_uct_lane_t **lane, plait_uct_reason_t *reason)
{
    (void)sockaddr, (void)lane;
    iface->host->log(iface->host, PLAIT_UCT_LOG_WARN, "dialling through %s", name);
    snprintf(reason->text, sizeof(reason->text), "a stub reaches nothing");
    return PLAIT_ERR_UNREACHABLE;
}

/* Stands for the operations that no test reaches. */
static void unreached(void)
{
    abort();
}

#define UNREACHED(operation) .operation = (__typeof__(stub.ops.operation))unreached

/* The header declares the descriptor constant, so it is defined under another C name. */
PLAIT_API plait_uct_component_t stub __asm__("plait_component") = {
    .name = name,
    .eager_limit = 4096,
    .settings = settings,
    .setting_count = sizeof(settings) / sizeof(settings[0]),
    .ops = {.list_devices = list_devices,
            .open = open_iface,
            .destroy = destroy_iface,
            .dial = dial,
            UNREACHED(connect),
            UNREACHED(close),
            UNREACHED(send),
            UNREACHED(listen),
            UNREACHED(unlisten)},
};

__attribute__((constructor)) static void take_role(void)
{
    Dl_info self;

    if (dladdr(name, &self) == 0 || sscanf(basename(self.dli_fname), "plait_%31[^.]", name) != 1) {
        abort();
    }
    stub.abi = named("old") ? PLAIT_UCT_ABI + 1000 : PLAIT_UCT_ABI;
    stub.kind = named("cm")       ? PLAIT_UCT_CM
                : named("memory") ? PLAIT_UCT_MEMORY
                                  : PLAIT_UCT_TRANSPORT;
    stub.priority = named("fast") ? 200 : 1;
    if (named("partial")) {
        stub.ops.close = NULL;
    }
    if (named("liar")) {
        stub.name = "honest";
    }
    if (named("sloppy")) {
        settings[2].default_value = "1";
    }
}
