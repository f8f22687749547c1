/* A whole transport: lanes over Unix stream sockets, between processes on one host. It only moves
 * bytes; Plait adds handshakes, ordering and failover. docs/plugins.md walks through it.
 *
 *     cc -shared -fPIC $(pkg-config --cflags plait) unix.c -o plait_unix.so
 *     PLAIT_PLUGIN_PATH=$PWD PLAIT_TLS=unix plait_perf
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <plait/uct.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define OWNER_OF(pointer, type) ((type *)((char *)(pointer)-offsetof(type, watch)))
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define DEVICE "unix"
#define ADDRESS_LENGTH 16

typedef struct unix_iface {
    plait_uct_iface_t base;
    plait_uct_watch_t watch; /* of the listening socket */
    unsigned lane_count;
    uint8_t input[64 * 1024];
} unix_iface_t;

typedef struct unix_lane {
    plait_uct_lane_t base;
    plait_uct_watch_t watch;
    unix_iface_t *iface;
    bool blocked; /* the host waits for `writable` */
    bool ended;   /* it must hear nothing more */
} unix_lane_t;

/* Turns errno into a status and a reason, and closes `fd` if there is one. */
static plait_status_t give_up(int fd, const char *action, plait_uct_reason_t *reason)
{
    const int error = errno;

    snprintf(reason->text, sizeof(reason->text), "cannot %s: %s", action, strerror(error));
    if (fd >= 0) {
        close(fd);
    }
    return error == ECONNREFUSED ? PLAIT_ERR_REFUSED : PLAIT_ERR_SYSTEM;
}

/* A device's address is a name in the abstract namespace, which leaves no file behind. */
static struct sockaddr_un name_of(const plait_uct_device_t *device)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    memcpy(name.sun_path + 1, device->address, ADDRESS_LENGTH);
    return name;
}

static plait_status_t watch_lane(unix_lane_t *lane, bool blocked)
{
    plait_uct_host_t *host = lane->iface->base.host;

    lane->blocked = blocked;
    return host->watch(host, &lane->watch, blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static size_t unix_send(plait_uct_lane_t *base, const struct iovec *iov, unsigned count)
{
    unix_lane_t *lane = (unix_lane_t *)base;
    const struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
    const ssize_t result = sendmsg(lane->watch.fd, &message, MSG_NOSIGNAL);
    const size_t taken = result > 0 ? (size_t)result : 0;
    size_t offered = 0;

    for (unsigned i = 0; i < count; i++) {
        offered += iov[i].iov_len;
    }
    /* A broken socket becomes readable, and is reported once its input has been delivered. */
    if (taken < offered && !lane->blocked && watch_lane(lane, true) != PLAIT_OK) {
        shutdown(lane->watch.fd, SHUT_RDWR);
    }
    return taken;
}

static unsigned on_lane_event(plait_uct_watch_t *watch, uint32_t events)
{
    unix_lane_t *lane = OWNER_OF(watch, unix_lane_t);
    plait_uct_host_t *host = lane->iface->base.host;
    uint8_t *input = lane->iface->input;

    if (!lane->ended && (events & ~(uint32_t)EPOLLOUT) != 0) {
        const ssize_t length = recv(watch->fd, input, sizeof(lane->iface->input), 0);

        if (length > 0) {
            lane->ended = !host->deliver(&lane->base, input, (size_t)length);
        } else if (length == 0 || errno != EAGAIN) {
            lane->ended = true;
            host->failed(&lane->base, PLAIT_ERR_RESET, "the peer closed its socket");
        }
    }
    if (!lane->ended && lane->blocked && (events & EPOLLOUT) != 0) {
        watch_lane(lane, false);
        host->writable(&lane->base);
    }
    return 1;
}

/* A dialled lane starts blocked, so that its first event reports it writable. */
static unix_lane_t *new_lane(unix_iface_t *iface, int fd, bool dialled)
{
    unix_lane_t *lane = malloc(sizeof(*lane));

    if (lane != NULL) {
        *lane = (unix_lane_t){.base.device = DEVICE, .watch = {fd, on_lane_event}, .iface = iface};
        if (watch_lane(lane, dialled) == PLAIT_OK) {
            iface->lane_count++;
            return lane;
        }
    }
    free(lane);
    return NULL;
}

/* What was sent already lies in the peer's socket, so there is nothing to wait for. */
static void unix_close(plait_uct_lane_t *base, bool deliver)
{
    unix_lane_t *lane = (unix_lane_t *)base;
    plait_uct_host_t *host = lane->iface->base.host;

    (void)deliver;
    host->unwatch(host, &lane->watch);
    lane->iface->lane_count--;
    free(lane);
}

static plait_status_t unix_connect(plait_uct_iface_t *base, const plait_uct_device_t *local,
                                   const plait_uct_device_t *remote, plait_uct_lane_t **result,
                                   plait_uct_reason_t *reason)
{
    const struct sockaddr_un name = name_of(remote);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    unix_lane_t *lane = NULL;

    (void)local;
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&name, sizeof(name)) == 0) {
        lane = new_lane((unix_iface_t *)base, fd, true);
    }
    if (lane == NULL) {
        return give_up(fd, "connect", reason);
    }
    *result = &lane->base;
    return PLAIT_OK;
}

static unsigned on_client(plait_uct_watch_t *watch, uint32_t events)
{
    unix_iface_t *iface = OWNER_OF(watch, unix_iface_t);
    const int fd = accept4(watch->fd, NULL, NULL, SOCKET_FLAGS);

    (void)events;
    if (fd < 0) {
        return 0;
    }

    unix_lane_t *lane = new_lane(iface, fd, false);
    if (lane == NULL) {
        close(fd);
    } else if (!iface->base.host->accepted(iface->base.host, &lane->base, NULL)) {
        unix_close(&lane->base, false);
    }
    return 1;
}

static unsigned unix_progress(plait_uct_iface_t *base)
{
    if (((unix_iface_t *)base)->lane_count > 0) {
        base->host->poll_now(base->host);
    }
    return 0;
}

static plait_status_t unix_open(plait_uct_host_t *host, plait_uct_device_t *devices, unsigned count,
                                plait_uct_iface_t **result, plait_uct_reason_t *reason)
{
    (void)count;
    devices->address_length = ADDRESS_LENGTH;
    if (getrandom(devices->address, ADDRESS_LENGTH, 0) != ADDRESS_LENGTH) {
        return give_up(-1, "choose a name", reason);
    }

    const struct sockaddr_un name = name_of(devices);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    unix_iface_t *iface = calloc(1, sizeof(*iface));

    if (fd >= 0 && iface != NULL && bind(fd, (const struct sockaddr *)&name, sizeof(name)) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        iface->base.host = host;
        iface->watch = (plait_uct_watch_t){fd, on_client};
        if (host->watch(host, &iface->watch, EPOLLIN) == PLAIT_OK) {
            *result = &iface->base;
            return PLAIT_OK;
        }
    }
    free(iface);
    return give_up(fd, "listen", reason);
}

static void unix_destroy(plait_uct_iface_t *base)
{
    base->host->unwatch(base->host, &((unix_iface_t *)base)->watch);
    free(base);
}

/* Peers can meet if they share a kernel and a network namespace, so those two make the network. */
static plait_status_t unix_list_devices(const plait_uct_value_t *settings,
                                        plait_uct_device_callback_t report, void *list,
                                        plait_uct_reason_t *reason)
{
    plait_uct_device_t device = {
        .name = DEVICE, .bandwidth_mbps = 40000, .flags = PLAIT_UCT_DEVICE_HOST_ONLY};
    struct stat space;
    FILE *boot_id = NULL;

    (void)settings;
    if (stat("/proc/thread-self/ns/net", &space) != 0 ||
        (boot_id = fopen("/proc/sys/kernel/random/boot_id", "re")) == NULL) {
        return give_up(-1, "identify this host through /proc", reason);
    }
    device.network = space.st_ino;
    for (int letter; (letter = getc(boot_id)) != EOF;) {
        device.network = device.network * 131 + (uint64_t)letter;
    }
    fclose(boot_id);
    report(list, &device, "abstract sockets", NULL);
    return PLAIT_OK;
}

const plait_uct_component_t plait_component = {
    .abi = PLAIT_UCT_ABI,
    .kind = PLAIT_UCT_TRANSPORT,
    .name = "unix",
    .local = true,
    .priority = 50,
    .eager_limit = 64 * 1024,
    .ops = {.list_devices = unix_list_devices,
            .open = unix_open,
            .destroy = unix_destroy,
            .progress = unix_progress,
            .connect = unix_connect,
            .close = unix_close,
            .send = unix_send},
};
