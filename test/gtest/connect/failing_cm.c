/* A connection manager for tests, which cannot listen and whose dials all fail. */
#include <plait/uct.h>

#include <stdio.h>
#include <stdlib.h>

typedef enum moment {
    MOMENT_AT_ONCE,   /* `dial` returns an error */
    MOMENT_LATER,     /* the lane fails in progress */
    MOMENT_AFTER_SEND /* the lane connects, swallows what it is sent, and then fails */
} moment_t;

typedef enum lane_state {
    LANE_DIALLING,
    LANE_OPEN,
    LANE_DOOMED,
    LANE_FAILED
} lane_state_t;

typedef struct failing_lane {
    plait_uct_lane_t head;
    lane_state_t state;
    struct failing_iface *iface;
    struct failing_lane *next;
} failing_lane_t;

typedef struct failing_iface {
    plait_uct_iface_t head;
    failing_lane_t *lanes;
} failing_iface_t;

static const char excuse[] = "this connection manager always fails";

static const plait_uct_setting_t settings[] = {
    {.name = "PLAIT_FAILCM_MOMENT",
     .default_value = "at_once",
     .help = "when a dial fails",
     .type = PLAIT_UCT_SETTING_CHOICE,
     .choices = "at_once,later,after_send"},
};

static plait_status_t open_iface(plait_uct_host_t *host, plait_uct_device_t *devices,
                                 unsigned count, plait_uct_iface_t **iface,
                                 plait_uct_reason_t *reason)
{
    failing_iface_t *self = calloc(1, sizeof(*self));

    (void)devices, (void)count, (void)reason;
    if (self == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    self->head.host = host;
    *iface = &self->head;
    return PLAIT_OK;
}

static void destroy(plait_uct_iface_t *iface)
{
    free(iface);
}

static plait_status_t refuse_to_listen(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                                       plait_uct_listener_t **listener, plait_uct_reason_t *reason)
{
    (void)iface, (void)sockaddr, (void)listener;
    snprintf(reason->text, sizeof(reason->text), "%s", excuse);
    return PLAIT_ERR_UNSUPPORTED;
}

static void unlisten(plait_uct_listener_t *listener)
{
    (void)listener;
}

static plait_status_t dial(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                           plait_uct_lane_t **lane, plait_uct_reason_t *reason)
{
    const uint64_t moment = iface->host->settings[0].number;
    failing_iface_t *self = (failing_iface_t *)iface;

    if (moment == MOMENT_AT_ONCE) {
        snprintf(reason->text, sizeof(reason->text), "%s", excuse);
        return PLAIT_ERR_UNREACHABLE;
    }

    failing_lane_t *dialled = calloc(1, sizeof(*dialled));
    if (dialled == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    dialled->head.remote = *sockaddr;
    dialled->state = moment == MOMENT_LATER ? LANE_DOOMED : LANE_DIALLING;
    dialled->iface = self;
    dialled->next = self->lanes;
    self->lanes = dialled;
    *lane = &dialled->head;
    return PLAIT_OK;
}

static size_t swallow(plait_uct_lane_t *lane, const struct iovec *iov, unsigned count)
{
    failing_lane_t *self = (failing_lane_t *)lane;
    size_t length = 0;

    for (unsigned i = 0; i < count; i++) {
        length += iov[i].iov_len;
    }
    if (self->state == LANE_OPEN) {
        self->state = LANE_DOOMED;
    }
    return length;
}

static void close_lane(plait_uct_lane_t *lane, bool deliver)
{
    failing_lane_t *self = (failing_lane_t *)lane;
    failing_lane_t **link = &self->iface->lanes;

    (void)deliver;
    while (*link != self) {
        link = &(*link)->next;
    }
    *link = self->next;
    free(self);
}

static failing_lane_t *lane_with_news(plait_uct_iface_t *iface)
{
    failing_lane_t *lane = ((failing_iface_t *)iface)->lanes;

    while (lane != NULL && lane->state != LANE_DIALLING && lane->state != LANE_DOOMED) {
        lane = lane->next;
    }
    return lane;
}

static unsigned progress(plait_uct_iface_t *iface)
{
    failing_lane_t *lane = lane_with_news(iface);

    if (lane == NULL) {
        return 0;
    }
    if (lane->state == LANE_DIALLING) {
        lane->state = LANE_OPEN;
        iface->host->writable(&lane->head);
    } else {
        lane->state = LANE_FAILED;
        iface->host->failed(&lane->head, PLAIT_ERR_RESET, excuse);
    }
    return 1;
}

static uint64_t arm(plait_uct_iface_t *iface)
{
    return lane_with_news(iface) != NULL ? 0 : PLAIT_UCT_FOREVER;
}

const plait_uct_component_t plait_component = {
    .abi = PLAIT_UCT_ABI,
    .kind = PLAIT_UCT_CM,
    .name = "failcm",
    .settings = settings,
    .setting_count = 1,
    .ops = {.open = open_iface,
            .destroy = destroy,
            .progress = progress,
            .arm = arm,
            .close = close_lane,
            .send = swallow,
            .listen = refuse_to_listen,
            .unlisten = unlisten,
            .dial = dial},
};
