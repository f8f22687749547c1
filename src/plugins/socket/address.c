/* Socket addresses: comparing them, their form on the wire, and errors that name them. */
#include "plugins/socket/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

socklen_t plait_socket_address_size(const plait_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

size_t plait_socket_ip(const plait_sockaddr_t *address, const uint8_t **bytes)
{
    if (address->any.sa_family == AF_INET) {
        *bytes = (const uint8_t *)&address->v4.sin_addr;
        return sizeof(address->v4.sin_addr);
    }

    *bytes = address->v6.sin6_addr.s6_addr;
    return sizeof(address->v6.sin6_addr);
}

bool plait_socket_same_ip(const plait_sockaddr_t *a, const plait_sockaddr_t *b)
{
    const uint8_t *first;
    const uint8_t *second;
    size_t length = plait_socket_ip(a, &first);

    return length == plait_socket_ip(b, &second) && memcmp(first, second, length) == 0;
}

bool plait_socket_is_loopback(const plait_sockaddr_t *address)
{
    if (address->any.sa_family == AF_INET) {
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

void plait_socket_unmap(plait_sockaddr_t *address)
{
    if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
        struct sockaddr_in plain = {.sin_family = AF_INET,
                                    .sin_port = address->v6.sin6_port,
                                    .sin_addr.s_addr = address->v6.sin6_addr.s6_addr32[3]};

        memset(address, 0, sizeof(*address));
        address->v4 = plain;
    }
}

bool plait_socket_copy_address(plait_sockaddr_t *to, const struct sockaddr *from)
{
    memset(to, 0, sizeof(*to));
    if (from == NULL || (from->sa_family != AF_INET && from->sa_family != AF_INET6)) {
        return false;
    }

    to->any.sa_family = from->sa_family;
    memcpy(to, from, plait_socket_address_size(to));
    return true;
}

void plait_socket_copy_name(char to[PLAIT_NAME_SIZE], const char *from)
{
    snprintf(to, PLAIT_NAME_SIZE, "%.*s", (int)strcspn(from, ":"), from);
}

/* The port has the same place in both families, so `v4.sin_port` serves for either. */
_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "one place for the port");

void plait_socket_pack(const plait_sockaddr_t *address, plait_uct_device_t *device)
{
    const uint8_t *ip;
    size_t length = plait_socket_ip(address, &ip);

    memcpy(device->address, &address->v4.sin_port, sizeof(in_port_t));
    memcpy(device->address + sizeof(in_port_t), ip, length);
    device->address_length = (uint8_t)(sizeof(in_port_t) + length);
}

bool plait_socket_unpack(const plait_uct_device_t *device, plait_sockaddr_t *address)
{
    const uint8_t *ip = device->address + sizeof(in_port_t);

    memset(address, 0, sizeof(*address));
    memcpy(&address->v4.sin_port, device->address, sizeof(in_port_t));
    if (device->address_length == sizeof(in_port_t) + sizeof(struct in_addr)) {
        address->any.sa_family = AF_INET;
        memcpy(&address->v4.sin_addr, ip, sizeof(struct in_addr));
    } else if (device->address_length == sizeof(in_port_t) + sizeof(struct in6_addr)) {
        address->any.sa_family = AF_INET6;
        memcpy(&address->v6.sin6_addr, ip, sizeof(struct in6_addr));
    }
    return address->any.sa_family != AF_UNSPEC;
}

static plait_status_t status_of(int error)
{
    switch (error) {
    case ECONNREFUSED:
        return PLAIT_ERR_REFUSED;
    case ECONNRESET:
    case ECONNABORTED:
    case ENOTCONN:
    case EPIPE:
        return PLAIT_ERR_RESET;
    case ETIMEDOUT:
        return PLAIT_ERR_TIMED_OUT;
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETUNREACH:
    case ENETDOWN:
    case ENODEV:
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
    case EACCES: /* a prohibited route, or a firewall */
    case EPERM:
    case EINVAL: /* a black-hole route, or a link-local address without its device */
        return PLAIT_ERR_UNREACHABLE;
    case EADDRINUSE:
        return PLAIT_ERR_IN_USE;
    case EMFILE:
    case ENFILE:
        return PLAIT_ERR_LIMIT;
    case ENOMEM:
    case ENOBUFS:
        return PLAIT_ERR_NO_MEMORY;
    default:
        return PLAIT_ERR_SYSTEM;
    }
}

plait_status_t plait_socket_explain(plait_uct_reason_t *reason, const char *action,
                                    const plait_sockaddr_t *address, int error)
{
    bool v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    char text[80];
    const char *cause = text;
    const uint8_t *ip;
    struct rlimit limit;

    if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        snprintf(text, sizeof(text), "the limit of %llu open files is reached; raise ulimit -n",
                 (unsigned long long)limit.rlim_cur);
    } else {
        cause = strerror_r(error, text, sizeof(text));
    }

    plait_socket_ip(address, &ip);
    inet_ntop(address->any.sa_family, ip, host, sizeof(host));
    snprintf(reason->text, sizeof(reason->text), "%s %s%s%s:%u: %s", action, v6 ? "[" : "", host,
             v6 ? "]" : "", ntohs(address->v4.sin_port), cause);
    return status_of(error);
}
