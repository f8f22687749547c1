/* Making socket lanes: the iface, dialling, listening and accepting. */
#include "plugins/socket/socket.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ACCEPTS_PER_CALL 32
#define PAUSE_NS (50 * PLAIT_SOCKET_MS)
#define ALARM_INTERVAL_NS (60 * PLAIT_SOCKET_SECOND)
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

plait_status_t plait_socket_open(plait_uct_host_t *host, plait_uct_device_t *devices,
                                 unsigned count, plait_uct_iface_t **result,
                                 plait_uct_reason_t *reason)
{
    /* The buffer is not cleared, so its pages cost nothing until input arrives. */
    plait_socket_iface_t *iface = malloc(sizeof(*iface) + PLAIT_SOCKET_BUFFER);

    if (iface == NULL) {
        snprintf(reason->text, sizeof(reason->text), "out of memory");
        return PLAIT_ERR_NO_MEMORY;
    }

    *iface = (plait_socket_iface_t){
        .base.host = host, .devices = devices, .device_count = count, .watch.fd = -1};
    *result = &iface->base;
    return PLAIT_OK;
}

void plait_socket_destroy(plait_uct_iface_t *base)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;
    plait_socket_listener_t *next;

    for (plait_socket_listener_t *at = LIST_FIRST(&iface->listeners); at != NULL; at = next) {
        next = LIST_NEXT(at, link);
        plait_socket_unlisten(&at->base);
    }
    if (iface->watch.fd >= 0) {
        base->host->unwatch(base->host, &iface->watch);
    }
    free(iface);
}

static int read_name(int fd, plait_sockaddr_t *address, bool remote)
{
    socklen_t size = sizeof(*address);

    if ((remote ? getpeername(fd, &address->any, &size) : getsockname(fd, &address->any, &size))) {
        return errno;
    }
    plait_socket_unmap(address);
    return 0;
}

int plait_socket_establish(plait_socket_lane_t *lane)
{
    plait_uct_lane_t *base = &lane->base;
    int error = read_name(lane->watch.fd, &base->local, false);

    if (error == 0 && lane->dialled) {
        error = read_name(lane->watch.fd, &base->remote, true);
    }
    if (error != 0) {
        return error;
    }

    /* A dial to a free local port can be given that port as its own, and connect to itself. */
    if (plait_socket_same_ip(&base->local, &base->remote) &&
        base->local.v4.sin_port == base->remote.v4.sin_port) {
        return ECONNREFUSED;
    }

    plait_socket_find_device(lane);
    lane->state = PLAIT_SOCKET_OPEN;
    return 0;
}

/* ---- Dialling ---- */

/* An address alone does not choose the outgoing device, so both are bound. */
static bool bind_to_device(int fd, const plait_uct_device_t *device)
{
    plait_sockaddr_t address;

    plait_socket_unpack(device, &address);
    plait_socket_scope(&address, device);
    address.v4.sin_port = 0;
    plait_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);

    /* Before Linux 5.7 this takes a privilege. Without it, the routing table decides. */
    if (!plait_socket_is_loopback(&address) &&
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device->name,
                   (socklen_t)strlen(device->name)) != 0 &&
        errno != EPERM) {
        return false;
    }
    return bind(fd, &address.any, plait_socket_address_size(&address)) == 0;
}

/* A dial to loopback while that is down finds no route, or if it was ever up, no answer. */
static bool may_route(int fd, const plait_sockaddr_t *remote)
{
    struct ifreq device = {.ifr_name = "lo"};

    if (plait_socket_is_loopback(remote) && ioctl(fd, SIOCGIFFLAGS, &device) == 0 &&
        (device.ifr_flags & IFF_UP) == 0) {
        errno = ENETDOWN;
        return false;
    }
    return true;
}

static int close_with_error(int fd)
{
    int error = errno;

    if (fd >= 0) {
        close(fd);
    }
    return error;
}

plait_status_t plait_socket_dial(plait_uct_iface_t *base, const plait_uct_device_t *local,
                                 const plait_sockaddr_t *remote, plait_uct_lane_t **result,
                                 plait_uct_reason_t *reason)
{
    int fd = plait_off_standard(socket(remote->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd >= 0) {
        plait_socket_tune(fd, remote, base->host->peer_timeout_ns);
    }
    if (fd < 0 || !(local != NULL ? bind_to_device(fd, local) : may_route(fd, remote)) ||
        (connect(fd, &remote->any, plait_socket_address_size(remote)) != 0 &&
         errno != EINPROGRESS)) {
        return plait_socket_explain(reason, "cannot connect to", remote, close_with_error(fd));
    }

    plait_socket_lane_t *lane = plait_socket_lane_create((plait_socket_iface_t *)base, fd, true);

    if (lane == NULL) {
        return plait_socket_explain(reason, "cannot connect to", remote, ENOMEM);
    }

    plait_socket_copy_address(&lane->base.remote, &remote->any);
    if (local != NULL) {
        plait_socket_copy_name(lane->base.device, local->name);
    }
    *result = &lane->base;
    return PLAIT_OK;
}

/* ---- Accepting ---- */

static void watch_listeners(plait_socket_iface_t *iface, uint32_t events)
{
    plait_socket_listener_t *listener;

    LIST_FOREACH(listener, &iface->listeners, link)
    {
        iface->base.host->watch(iface->base.host, &listener->watch, events);
    }
}

static void raise_alarm(const plait_socket_listener_t *listener, const char *what, int error)
{
    plait_socket_iface_t *iface = listener->iface;
    plait_uct_host_t *host = iface->base.host;
    uint64_t now = host->now(host);
    plait_uct_reason_t reason;

    if (now >= iface->next_alarm_ns) {
        iface->next_alarm_ns = now + ALARM_INTERVAL_NS;
        plait_socket_explain(&reason, what, &listener->base.sockaddr, error);
        host->log(host, PLAIT_UCT_LOG_WARN, "%s", reason.text);
    }
}

/* A client that cannot be accepted keeps its listener readable. It waits in the kernel's queue
 * while the listeners rest. */
static void pause_listeners(plait_socket_listener_t *listener, int error)
{
    plait_socket_iface_t *iface = listener->iface;

    watch_listeners(iface, 0);
    iface->resume_ns = iface->base.host->now(iface->base.host) + PAUSE_NS;
    raise_alarm(listener, "clients must wait at", error);
}

void plait_socket_resume(plait_socket_iface_t *iface)
{
    if (iface->base.host->now(iface->base.host) >= iface->resume_ns) {
        iface->resume_ns = 0;
        watch_listeners(iface, EPOLLIN);
    }
}

uint64_t plait_socket_arm(plait_uct_iface_t *base)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;

    if (!plait_socket_watch_hot(iface)) {
        return PLAIT_SOCKET_MS; /* its input would wake nobody */
    }
    return iface->resume_ns != 0 ? PAUSE_NS : PLAIT_UCT_FOREVER;
}

/* A transport with many devices listens on every address, and turns the others away here. */
static bool is_selected(const plait_socket_iface_t *iface, const plait_sockaddr_t *local)
{
    for (unsigned i = 0; i < iface->device_count; i++) {
        plait_sockaddr_t address;

        if (plait_socket_unpack(&iface->devices[i], &address) &&
            plait_socket_same_ip(&address, local)) {
            return true;
        }
    }
    return iface->devices == NULL;
}

static void admit(plait_socket_listener_t *listener, int fd, const plait_sockaddr_t *remote)
{
    plait_socket_iface_t *iface = listener->iface;
    plait_uct_host_t *host = iface->base.host;
    plait_socket_lane_t *lane = plait_socket_lane_create(iface, fd, false);

    if (lane == NULL) {
        raise_alarm(listener, "turned a client away at", ENOMEM);
        return;
    }

    lane->base.remote = *remote;
    plait_socket_unmap(&lane->base.remote);
    plait_socket_tune(fd, &lane->base.remote, host->peer_timeout_ns);
    if (plait_socket_establish(lane) != 0 || !is_selected(iface, &lane->base.local) ||
        !host->accepted(host, &lane->base, iface->devices == NULL ? &listener->base : NULL)) {
        plait_socket_close(&lane->base, false);
    }
}

static unsigned handle_clients(plait_uct_watch_t *watch, uint32_t events)
{
    plait_socket_listener_t *listener = PLAIT_SOCKET_OWNER(watch, plait_socket_listener_t);
    unsigned work = 0;

    (void)events;
    for (; work < ACCEPTS_PER_CALL; work++) {
        plait_sockaddr_t remote = {.v6 = {0}};
        socklen_t size = sizeof(remote);
        int fd = plait_off_standard(accept4(watch->fd, &remote.any, &size, SOCKET_FLAGS));

        if (fd < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
                pause_listeners(listener, errno);
            }
            break;
        }
        admit(listener, fd, &remote);
    }
    return work;
}

/* ---- Listening ---- */

static bool start_listening(int fd, const plait_socket_iface_t *iface, plait_sockaddr_t *address)
{
    socklen_t size = plait_socket_address_size(address);

    plait_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->any.sa_family == AF_INET6) {
        plait_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }
    /* A device's address may be away just now, or still under IPv6's test for duplicates. */
    plait_socket_set(fd, IPPROTO_IP, IP_FREEBIND, iface->devices != NULL);
    plait_socket_tune(fd, address, iface->base.host->peer_timeout_ns);
    return bind(fd, &address->any, size) == 0 && listen(fd, INT32_MAX) == 0 &&
           getsockname(fd, &address->any, &size) == 0;
}

plait_status_t plait_socket_listen(plait_uct_iface_t *base, const plait_sockaddr_t *address,
                                   plait_uct_listener_t **result, plait_uct_reason_t *reason)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;
    /* The core names the address of a connection manager's listener. */
    const plait_sockaddr_t *named = iface->devices != NULL ? address : NULL;
    plait_sockaddr_t bound;

    plait_socket_copy_address(&bound, &address->any);
    plait_socket_unmap(&bound);

    int fd = plait_off_standard(socket(bound.any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));

    if (fd < 0 && errno == EAFNOSUPPORT && IN6_IS_ADDR_UNSPECIFIED(&bound.v6.sin6_addr)) {
        bound.any.sa_family = AF_INET; /* every address, on a kernel without IPv6 */
        fd = plait_off_standard(socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0));
    }
    if (fd < 0 || !start_listening(fd, iface, &bound)) {
        return plait_socket_explain_listen(reason, named, close_with_error(fd));
    }

    plait_socket_listener_t *listener = malloc(sizeof(*listener));

    if (listener != NULL) {
        *listener = (plait_socket_listener_t){
            .base.sockaddr = bound, .watch = {fd, handle_clients}, .iface = iface};
        if (base->host->watch(base->host, &listener->watch, EPOLLIN) == PLAIT_OK) {
            LIST_INSERT_HEAD(&iface->listeners, listener, link);
            *result = &listener->base;
            return PLAIT_OK;
        }
    }

    free(listener);
    close(fd);
    return plait_socket_explain_listen(reason, named, ENOMEM);
}

void plait_socket_unlisten(plait_uct_listener_t *base)
{
    plait_socket_listener_t *listener = (plait_socket_listener_t *)base;
    plait_uct_host_t *host = listener->iface->base.host;

    host->unwatch(host, &listener->watch);
    LIST_REMOVE(listener, link);
    free(listener);
}
