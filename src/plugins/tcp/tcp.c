/* The tcp transport: where a worker accepts lanes, and how it dials a peer's device. */
#include "plugins/socket/socket.h"
#include "plugins/tcp/devices.h"

#include <stdio.h>
#include <string.h>

/* With more addresses than this, on several devices, one socket listens for all. */
#define MAX_LISTENERS 8

enum {
    SETTING_PORT,
    SETTING_PORT_COUNT,
    SETTINGS
};

static const plait_uct_setting_t settings[SETTINGS] = {
    [SETTING_PORT] = {.name = "PLAIT_TCP_PORT",
                      .default_value = "auto",
                      .help = "the first port on which a worker tries to accept tcp lanes",
                      .type = PLAIT_UCT_SETTING_COUNT,
                      .max = UINT16_MAX},
    [SETTING_PORT_COUNT] = {.name = "PLAIT_TCP_PORT_COUNT",
                            .default_value = "1",
                            .help = "ports to try from PLAIT_TCP_PORT on; each worker needs one",
                            .type = PLAIT_UCT_SETTING_COUNT,
                            .min = 1,
                            .max = UINT16_MAX},
};

/* Listens on the first free port that the settings allow, and stores it in `address`. */
static plait_status_t listen_on(plait_uct_iface_t *iface, plait_sockaddr_t *address,
                                plait_uct_reason_t *reason)
{
    uint64_t port = iface->host->settings[SETTING_PORT].number;
    uint64_t end = port + iface->host->settings[SETTING_PORT_COUNT].number;
    plait_uct_listener_t *listener = NULL;
    plait_status_t status;

    do {
        address->v4.sin_port = htons((uint16_t)port);
        status = plait_socket_listen(iface, address, &listener, reason);
    } while (status == PLAIT_ERR_IN_USE && port != 0 && ++port < end && port <= UINT16_MAX);

    if (status == PLAIT_OK) {
        address->v4.sin_port = listener->sockaddr.v4.sin_port;
    } else if (status == PLAIT_ERR_IN_USE && port != 0) {
        size_t length = strlen(reason->text);

        snprintf(reason->text + length, sizeof(reason->text) - length,
                 "; change PLAIT_TCP_PORT or raise PLAIT_TCP_PORT_COUNT");
    }
    return status;
}

static bool is_every_address(const plait_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                              : address->v4.sin_addr.s_addr == INADDR_ANY;
}

/* The port on which this address is served already, as it may be on several devices. Or zero. */
static in_port_t port_of(plait_uct_iface_t *iface, const plait_sockaddr_t *address)
{
    plait_socket_listener_t *listener;

    LIST_FOREACH(listener, &((plait_socket_iface_t *)iface)->listeners, link)
    {
        if (is_every_address(&listener->base.sockaddr) ||
            plait_socket_same_address(&listener->base.sockaddr, address)) {
            return listener->base.sockaddr.v4.sin_port;
        }
    }
    return 0;
}

static plait_status_t add_device(plait_uct_iface_t *base, plait_uct_device_t *device,
                                 plait_uct_reason_t *reason)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;
    plait_sockaddr_t address;

    plait_socket_unpack(device, &address);
    plait_socket_scope(&address, device);
    address.v4.sin_port = port_of(base, &address);

    plait_status_t status = address.v4.sin_port != 0 ? PLAIT_OK : listen_on(base, &address, reason);

    plait_socket_pack(&address, device);
    if (device >= iface->devices + iface->device_count) {
        iface->device_count = (unsigned)(device - iface->devices) + 1;
    }
    return status;
}

static void remove_device(plait_uct_iface_t *base, const plait_uct_device_t *device)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;
    plait_socket_listener_t *listener;
    plait_sockaddr_t address;

    for (const plait_uct_device_t *other = iface->devices;
         other < iface->devices + iface->device_count; other++) {
        if (other != device && other->address_length == device->address_length &&
            memcmp(other->address, device->address, device->address_length) == 0) {
            return;
        }
    }
    plait_socket_unpack(device, &address);
    LIST_FOREACH(listener, &iface->listeners, link)
    {
        if (plait_socket_same_ip(&listener->base.sockaddr, &address) &&
            listener->base.sockaddr.v4.sin_port == address.v4.sin_port) {
            plait_socket_unlisten(&listener->base);
            return;
        }
    }
}

static plait_status_t listen_on_devices(plait_uct_iface_t *iface, plait_uct_device_t *devices,
                                        unsigned count, plait_uct_reason_t *reason)
{
    plait_sockaddr_t every = {.v6.sin6_family = AF_INET6};
    bool shared = count > MAX_LISTENERS && strcmp(devices[0].name, devices[count - 1].name) != 0;
    plait_status_t status = shared ? listen_on(iface, &every, reason) : PLAIT_OK;

    for (unsigned i = 0; i < count && status == PLAIT_OK; i++) {
        status = add_device(iface, &devices[i], reason);
    }
    return status;
}

static plait_status_t open_iface(plait_uct_host_t *host, plait_uct_device_t *devices,
                                 unsigned count, plait_uct_iface_t **iface,
                                 plait_uct_reason_t *reason)
{
    plait_status_t status = plait_socket_open(host, devices, count, iface, reason);

    if (status != PLAIT_OK) {
        return status;
    }

    status = listen_on_devices(*iface, devices, count, reason);
    if (status != PLAIT_OK) {
        plait_socket_destroy(*iface);
        *iface = NULL;
    }
    return status;
}

static plait_status_t connect_device(plait_uct_iface_t *iface, const plait_uct_device_t *local,
                                     const plait_uct_device_t *remote, plait_uct_lane_t **lane,
                                     plait_uct_reason_t *reason)
{
    plait_sockaddr_t address;

    if (!plait_socket_unpack(remote, &address) ||
        (local != NULL && local->address_length != remote->address_length)) {
        snprintf(reason->text, sizeof(reason->text), "the peer's tcp address is malformed");
        return PLAIT_ERR_UNREACHABLE;
    }
    if (local != NULL) {
        plait_socket_scope(&address, local);
    }
    return plait_socket_dial(iface, local, &address, lane, reason);
}

const plait_uct_component_t plait_component = {
    .abi = PLAIT_UCT_ABI,
    .kind = PLAIT_UCT_TRANSPORT,
    .name = "tcp",
    .priority = 10,
    .eager_limit = 64 * 1024,
    .settings = settings,
    .setting_count = SETTINGS,
    .ops = {PLAIT_SOCKET_OPS, .list_devices = plait_tcp_list_devices, .open = open_iface,
            .connect = connect_device, .watch_devices = plait_socket_watch_devices,
            .add_device = add_device, .remove_device = remove_device},
};
