/* Lanes over TCP sockets: all that the tcp transport and the sockcm connection manager share. */
#ifndef PLAIT_SOCKET_SOCKET_H
#define PLAIT_SOCKET_SOCKET_H

#include "base/compiler.h"
#include "base/standard.h"
#include <plait/uct.h>
#include <sys/queue.h>

#define PLAIT_SOCKET_BUFFER (128 * 1024)
#define PLAIT_SOCKET_KNOWN_DEVICES 8
#define PLAIT_SOCKET_MS 1000000ULL
#define PLAIT_SOCKET_SECOND (1000 * PLAIT_SOCKET_MS)

#define PLAIT_SOCKET_OWNER(watched, type) ((type *)((char *)(watched)-offsetof(type, watch)))

typedef struct plait_socket_iface plait_socket_iface_t;

typedef enum PLAIT_SMALL plait_socket_state {
    PLAIT_SOCKET_DIALLING,
    PLAIT_SOCKET_OPEN,
    PLAIT_SOCKET_ENDED /* reports nothing more, and waits to be closed */
} plait_socket_state_t;

typedef struct plait_socket_lane {
    plait_uct_lane_t base;
    plait_uct_watch_t watch;
    plait_socket_iface_t *iface;
    LIST_ENTRY(plait_socket_lane) link;
    uint64_t sent;
    int error; /* of a send, kept until the input is drained */
    plait_socket_state_t state;
    uint8_t events; /* that are watched: none while it is out of the poll set */
    bool blocked;   /* owes the host a `writable` */
    bool dialled;
} plait_socket_lane_t;

typedef struct plait_socket_listener {
    plait_uct_listener_t base;
    plait_uct_watch_t watch;
    plait_socket_iface_t *iface;
    LIST_ENTRY(plait_socket_listener) link;
} plait_socket_listener_t;

typedef struct plait_socket_known_device {
    plait_sockaddr_t address;
    char name[PLAIT_NAME_SIZE];
} plait_socket_known_device_t;

struct plait_socket_iface {
    plait_uct_iface_t base;
    LIST_HEAD(, plait_socket_lane) lanes;
    LIST_HEAD(, plait_socket_listener) listeners;

    plait_socket_lane_t *hot; /* read without asking the poll set first */
    unsigned hot_rounds;      /* left until it cools */
    unsigned hot_reads;       /* with input, since it last had to be in the poll set */
    unsigned busy_rounds;     /* left in which to poll every time */
    unsigned round;

    uint64_t resume_ns;     /* when listeners that ran out of descriptors try again, or zero */
    uint64_t next_alarm_ns; /* when that may be logged again */

    /* A transport's selected devices. NULL in a connection manager. */
    const plait_uct_device_t *devices;
    unsigned device_count;

    plait_uct_watch_t watch; /* link events; no descriptor until something needs them */
    plait_socket_known_device_t known[PLAIT_SOCKET_KNOWN_DEVICES];
    unsigned known_count;
    bool reports_devices;

    uint8_t buffer[]; /* PLAIT_SOCKET_BUFFER bytes, for the input of every lane */
};

/* ---- address.c ---- */

socklen_t plait_socket_address_size(const plait_sockaddr_t *address);
/* The 4 or 16 bytes of the IP address. */
size_t plait_socket_ip(const plait_sockaddr_t *address, const uint8_t **bytes);
bool plait_socket_same_ip(const plait_sockaddr_t *a, const plait_sockaddr_t *b);
/* The same IP address, and on the same link if it is link-local. */
bool plait_socket_same_address(const plait_sockaddr_t *a, const plait_sockaddr_t *b);
bool plait_socket_is_loopback(const plait_sockaddr_t *address);
/* Turns an IPv4 address in IPv6 form into a plain one. */
void plait_socket_unmap(plait_sockaddr_t *address);
/* Copies an entry of getifaddrs(), and returns whether it is an IP address. */
bool plait_socket_copy_address(plait_sockaddr_t *to, const struct sockaddr *from);
/* Copies a device's name without the label of an alias such as "eth0:1". */
void plait_socket_copy_name(char to[PLAIT_NAME_SIZE], const char *from);

/* A device's address on the wire is the port and then the IP address, in network order. */
void plait_socket_pack(const plait_sockaddr_t *address, plait_uct_device_t *device);
bool plait_socket_unpack(const plait_uct_device_t *device, plait_sockaddr_t *address);

bool plait_socket_is_link_local(const plait_sockaddr_t *address);
/* Ties a link-local address to the link of one of this host's devices. */
void plait_socket_scope(plait_sockaddr_t *address, const plait_uct_device_t *local);

/* ---- errors.c ---- */

/* Writes "ACTION ADDRESS: CAUSE" for an errno value, and returns the status that it stands for. */
plait_status_t plait_socket_explain(plait_uct_reason_t *reason, const char *action,
                                    const plait_sockaddr_t *address, int error);

/* Likewise for a failure to listen. With no address it writes only the cause. */
plait_status_t plait_socket_explain_listen(plait_uct_reason_t *reason,
                                           const plait_sockaddr_t *address, int error);
/* How a dial has ended: zero or an errno value. */
int plait_socket_dial_error(int fd);

/* ---- lane.c ---- */

/* Takes over `fd`, and closes it on failure. */
plait_socket_lane_t *plait_socket_lane_create(plait_socket_iface_t *iface, int fd, bool dialled);
/* Delivers what input is left, then reports the failure. */
void plait_socket_lane_fail(plait_socket_lane_t *lane, plait_status_t why, const char *reason);
size_t plait_socket_send(plait_uct_lane_t *base, const struct iovec *iov, unsigned count);
void plait_socket_close(plait_uct_lane_t *base, bool deliver);
unsigned plait_socket_progress(plait_uct_iface_t *base);
/* Puts the hot lane back into the poll set, if it has left. False if the system has no room. */
bool plait_socket_watch_hot(plait_socket_iface_t *iface);

/* ---- connect.c ---- */

plait_status_t plait_socket_open(plait_uct_host_t *host, plait_uct_device_t *devices,
                                 unsigned count, plait_uct_iface_t **result,
                                 plait_uct_reason_t *reason);
void plait_socket_destroy(plait_uct_iface_t *base);
uint64_t plait_socket_arm(plait_uct_iface_t *base);
/* From `local`, or by any route if that is NULL. */
plait_status_t plait_socket_dial(plait_uct_iface_t *base, const plait_uct_device_t *local,
                                 const plait_sockaddr_t *remote, plait_uct_lane_t **result,
                                 plait_uct_reason_t *reason);
/* Fills in the lane's ends and device once it is connected. Returns zero or an errno value. */
int plait_socket_establish(plait_socket_lane_t *lane);
plait_status_t plait_socket_listen(plait_uct_iface_t *base, const plait_sockaddr_t *address,
                                   plait_uct_listener_t **result, plait_uct_reason_t *reason);
void plait_socket_unlisten(plait_uct_listener_t *base);
/* Lets paused listeners accept again, if their time has come. */
void plait_socket_resume(plait_socket_iface_t *iface);

/* ---- health.c ---- */

void plait_socket_set(int fd, int level, int option, int value);
/* Sets the options of a socket that will carry lanes to or from `address`. */
void plait_socket_tune(int fd, const plait_sockaddr_t *address, uint64_t peer_timeout_ns);
/* Prepares a socket to go on delivering after it is closed. */
void plait_socket_leave_to_kernel(int fd);
void plait_socket_health(plait_uct_lane_t *base, plait_uct_health_t *health);
bool plait_socket_is_queued(plait_uct_lane_t *base);

/* ---- link.c ---- */

/* Names the device that has the lane's local address, and watches that device's link. */
void plait_socket_find_device(plait_socket_lane_t *lane);
/* Tells the host of every change to a link or an address from now on. */
bool plait_socket_watch_devices(plait_uct_iface_t *base);
/* A netlink socket that the host watches, with these groups. Its descriptor stays -1 on failure. */
bool plait_socket_subscribe(plait_uct_host_t *host, plait_uct_watch_t *watch, int protocol,
                            uint32_t groups);

/* The operations that both components have. */
#define PLAIT_SOCKET_OPS                                                                           \
    .destroy = plait_socket_destroy, .progress = plait_socket_progress, .arm = plait_socket_arm,   \
    .close = plait_socket_close, .health = plait_socket_health,                                    \
    .is_queued = plait_socket_is_queued, .send = plait_socket_send

#endif
