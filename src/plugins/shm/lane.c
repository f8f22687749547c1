/* A lane's life on its Unix socket: dialling, accepting, doorbells, the peer's death and closing.
 *
 * The side that dials makes the segment and sends it at once. The kernel holds it for a peer that
 * has yet to accept, so the dialler can write, and even exit, without waiting. */
#include "shm.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

enum {
    ACCEPT_BATCH = 16,
    OVERFLOW_USER = 65534,
    NO_ROOM = 1 /* in place of a first bell: the acceptor cannot map the segment */
};

/* The hello and its one descriptor, for sendmsg or recvmsg. */
typedef struct hello {
    uint64_t word;
    struct iovec iov;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} hello_t;

static unsigned on_socket(plait_uct_watch_t *watch, uint32_t events);

/* Only a number comes from the wire, so a peer cannot point us at another program's socket. */
static socklen_t socket_address(uint64_t name, struct sockaddr_un *address)
{
    int length;

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "plait-shm-%016" PRIx64,
                      name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static void hello_init(hello_t *hello)
{
    memset(hello, 0, sizeof(*hello));
    hello->iov = (struct iovec){.iov_base = &hello->word, .iov_len = sizeof(hello->word)};
    hello->message.msg_iov = &hello->iov;
    hello->message.msg_iovlen = 1;
    hello->message.msg_control = hello->control;
    hello->message.msg_controllen = CMSG_LEN(sizeof(int));
}

static void warn_once(shm_iface_t *iface, const plait_uct_reason_t *reason)
{
    if (!iface->warned) {
        iface->warned = true;
        iface->base.host->log(iface->base.host, PLAIT_UCT_LOG_WARN, "shm: %s", reason->text);
    }
}

/* ---- Lanes ---- */

static shm_lane_t *lane_create(shm_iface_t *iface, shm_state_t state)
{
    shm_lane_t *lane = aligned_alloc(_Alignof(shm_lane_t), sizeof(*lane));

    if (lane == NULL) {
        return NULL;
    }

    *lane = (shm_lane_t){.base.device = SHM_DEVICE,
                         .iface = iface,
                         .socket = {.fd = -1, .handler = on_socket},
                         .state = state,
                         .fenced = true,
                         .writer.capacity = SHM_NARROW};
    shm_ring_stop_reading(lane);
    if (!shm_poll_add(lane)) {
        free(lane);
        return NULL;
    }
    return lane;
}

/* A user namespace shows all the users that it does not map as one. */
static bool is_unmapped(uid_t user)
{
    char map[64] = "";
    int fd = user == OVERFLOW_USER
                 ? plait_off_standard(open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC))
                 : -1;
    bool maps_all = fd >= 0 && read(fd, map, sizeof(map) - 1) > 0 && strstr(map, "4294967295");

    if (fd >= 0) {
        close(fd);
    }
    return user == OVERFLOW_USER && !maps_all;
}

/* An abstract socket has no permissions, so both sides check the other's user. */
static plait_status_t lane_take_socket(shm_lane_t *lane, int fd, plait_uct_reason_t *reason)
{
    plait_uct_host_t *host = lane->iface->base.host;
    struct ucred peer;
    socklen_t length = sizeof(peer);
    plait_status_t status;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
        status = shm_explain_errno(reason, "identify the peer");
    } else if (peer.uid != geteuid()) {
        status = shm_explain(reason, PLAIT_ERR_UNREACHABLE,
                             "the peer runs as user %u, and memory is shared only with user %u",
                             peer.uid, geteuid());
    } else if (is_unmapped(peer.uid)) {
        status = shm_explain(reason, PLAIT_ERR_UNREACHABLE,
                             "this user namespace cannot tell who the peer is; map the user");
    } else {
        lane->peer_pid = host->settings[SHM_SETTING_CROSS_READ].number ? peer.pid : 0;
        lane->socket.fd = fd;
        status = host->watch(host, &lane->socket, EPOLLIN);
        if (status == PLAIT_OK) {
            return PLAIT_OK;
        }
        lane->socket.fd = -1;
        shm_explain(reason, status, "cannot watch the lane's socket");
    }

    close(fd);
    return status;
}

static void lane_drop_socket(shm_lane_t *lane)
{
    plait_uct_host_t *host = lane->iface->base.host;

    if (lane->socket.fd >= 0) {
        host->unwatch(host, &lane->socket);
        lane->socket.fd = -1;
    }
}

/* The segment stays, for `unread`. */
void shm_fail(shm_lane_t *lane, plait_status_t why, const char *reason)
{
    if (lane->state == SHM_FAILED) {
        return;
    }

    lane->state = SHM_FAILED;
    lane->blocked = false;
    shm_ring_stop_writing(lane);
    shm_ring_stop_reading(lane);
    lane_drop_socket(lane);
    lane->iface->base.host->failed(&lane->base, why, reason);
}

void shm_mark_closed(plait_uct_lane_t *base)
{
    shm_lane_t *lane = shm_lane_of(base);

    if (lane->segment != NULL) {
        __atomic_store_n(&lane->ours->closed, 1, __ATOMIC_SEQ_CST);
    }
}

void shm_close(plait_uct_lane_t *base, bool deliver)
{
    shm_lane_t *lane = shm_lane_of(base);

    if (lane->segment != NULL) {
        __atomic_store_n(&lane->ours->aborted, !deliver, __ATOMIC_RELAXED);
        munmap(lane->segment, sizeof(shm_segment_t));
    }

    lane_drop_socket(lane);
    shm_return_budget(lane);
    shm_poll_remove(lane);
    free(lane);
}

/* A failure needs no handling: a full socket has a bell in it, and a broken one is reported. */
void shm_ring_bell(shm_lane_t *lane)
{
    send(lane->socket.fd, "", 1, MSG_NOSIGNAL);
}

/* ---- Dialling ---- */

/* Takes the pages that the lane cannot do without, so that a shortage is an error, not SIGBUS. */
static shm_segment_t *segment_map_new(int file)
{
    const off_t cells = SHM_CELLS * sizeof(shm_cell_t);
    shm_segment_t *segment;

    if (fallocate(file, 0, 0, sizeof(segment->sides)) != 0 ||
        fallocate(file, 0, offsetof(shm_segment_t, cells[0]), cells) != 0 ||
        fallocate(file, 0, offsetof(shm_segment_t, cells[1]), cells) != 0 ||
        fallocate(file, 0, offsetof(shm_segment_t, data[0]), SHM_NARROW) != 0 ||
        fallocate(file, 0, offsetof(shm_segment_t, data[1]), SHM_NARROW) != 0) {
        return NULL;
    }

    segment = shm_file_map(file, 0, sizeof(*segment), PROT_READ | PROT_WRITE, NULL);
    if (segment != NULL) {
        segment->sides[0] = (shm_side_t){.wish = SHM_WISH_FENCE, .mask = SHM_CELLS - 1};
        segment->sides[1] = segment->sides[0];
    }
    return segment;
}

static bool send_hello(int fd, int file)
{
    hello_t hello;
    struct cmsghdr rights = {
        .cmsg_len = CMSG_LEN(sizeof(file)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

    hello_init(&hello);
    hello.word = SHM_HELLO;
    memcpy(hello.control, &rights, sizeof(rights));
    memcpy(hello.control + CMSG_LEN(0), &file, sizeof(file));
    return sendmsg(fd, &hello.message, MSG_NOSIGNAL) == sizeof(hello.word);
}

static plait_status_t send_segment(shm_lane_t *lane, plait_uct_reason_t *reason)
{
    int file = shm_file_create("plait-lane", sizeof(shm_segment_t));
    shm_segment_t *segment = file >= 0 ? segment_map_new(file) : NULL;
    plait_status_t status = PLAIT_OK;

    if (segment == NULL) {
        status = shm_explain_errno(reason, "create shared memory");
    } else if (send_hello(lane->socket.fd, file)) {
        shm_ring_start(lane, segment, 0);
    } else {
        /* Either too many descriptors are in flight, or the peer has just gone, which the next
         * attempt will show. */
        lane_drop_socket(lane);
        munmap(segment, sizeof(*segment));
    }

    if (file >= 0) {
        close(file);
    }
    return status;
}

/* Success leaves the lane open, or still dialling. */
static plait_status_t dial(shm_lane_t *lane, plait_uct_reason_t *reason)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(lane->peer_name, &address);
    int fd = plait_off_standard(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));
    plait_status_t status = PLAIT_OK;

    if (fd < 0) {
        return shm_explain_errno(reason, "open a socket");
    }

    lane->retry_at = shm_clock() + SHM_REDIAL_INTERVAL;
    if (connect(fd, (const struct sockaddr *)&address, length) == 0) {
        status = lane_take_socket(lane, fd, reason);
        return status == PLAIT_OK ? send_segment(lane, reason) : status;
    }

    if (errno == ECONNREFUSED) {
        status = shm_explain(reason, PLAIT_ERR_REFUSED, "the peer's socket on this host is gone");
    } else if (errno != EAGAIN) {
        status = shm_explain_errno(reason, "connect to the peer's socket");
    }
    close(fd);
    return status;
}

void shm_redial(shm_lane_t *lane)
{
    plait_uct_reason_t reason;
    plait_status_t status = shm_clock() < lane->retry_at ? PLAIT_OK : dial(lane, &reason);

    if (status != PLAIT_OK) {
        shm_fail(lane, status, reason.text);
    }
}

plait_status_t shm_connect(plait_uct_iface_t *base, const plait_uct_device_t *local,
                           const plait_uct_device_t *remote, plait_uct_lane_t **result,
                           plait_uct_reason_t *reason)
{
    shm_lane_t *lane;
    plait_status_t status;

    (void)local;
    if (remote->address_length != sizeof(lane->peer_name)) {
        return shm_explain(reason, PLAIT_ERR_UNREACHABLE, "the peer's address is malformed");
    }

    lane = lane_create(shm_iface_of(base), SHM_DIALLING);
    if (lane == NULL) {
        return shm_explain(reason, PLAIT_ERR_NO_MEMORY, "no memory for a lane");
    }

    memcpy(&lane->peer_name, remote->address, sizeof(lane->peer_name));
    lane->blocked = true;
    status = dial(lane, reason);
    if (status != PLAIT_OK) {
        shm_close(&lane->base, false);
        return status;
    }

    *result = &lane->base;
    return PLAIT_OK;
}

/* ---- Input on the socket ---- */

static plait_status_t adopt_segment(shm_lane_t *lane, int file, plait_uct_reason_t *reason)
{
    shm_segment_t *segment;

    if (!shm_file_is_sealed(file, sizeof(*segment))) {
        return shm_explain(reason, PLAIT_ERR_PROTOCOL, "the peer sent no sealed segment");
    }

    segment = shm_file_map(file, 0, sizeof(*segment), PROT_READ | PROT_WRITE, NULL);
    if (segment == NULL) {
        return shm_explain_errno(reason, "map the peer's memory");
    }

    shm_ring_start(lane, segment, 1);
    return PLAIT_OK;
}

/* Success leaves the lane open, or still waiting. */
static plait_status_t receive_hello(shm_lane_t *lane, plait_uct_reason_t *reason)
{
    hello_t hello;
    const struct cmsghdr *rights;
    plait_status_t status;
    ssize_t length;
    int file = -1;

    hello_init(&hello);
    length = recvmsg(lane->socket.fd, &hello.message, MSG_CMSG_CLOEXEC);
    if (length <= 0) {
        return length < 0 && errno == EAGAIN
                   ? PLAIT_OK
                   : shm_explain(reason, PLAIT_ERR_RESET, "the peer left before its hello");
    }

    rights = CMSG_FIRSTHDR(&hello.message);
    if (rights != NULL && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof(file))) {
        memcpy(&file, CMSG_DATA(rights), sizeof(file));
        file = plait_off_standard(file);
    }

    if (hello.word != SHM_HELLO) {
        status = shm_explain(reason, PLAIT_ERR_PROTOCOL, "the peer speaks another protocol");
    } else if (file < 0 && (rights != NULL || (hello.message.msg_flags & MSG_CTRUNC))) {
        errno = EMFILE;
        status = shm_explain_errno(reason, "receive the peer's memory");
    } else {
        status = adopt_segment(lane, file, reason);
    }

    if (file >= 0) {
        close(file);
    }
    return status;
}

static void greet(shm_lane_t *lane)
{
    plait_uct_reason_t reason;
    plait_status_t status = receive_hello(lane, &reason);

    if (status == PLAIT_ERR_LIMIT || status == PLAIT_ERR_NO_MEMORY) {
        warn_once(lane->iface, &reason);
    }
    if (status == PLAIT_ERR_NO_MEMORY) {
        send(lane->socket.fd, &(char){NO_ROOM}, 1, MSG_NOSIGNAL);
    }
    if (status != PLAIT_OK) {
        shm_fail(lane, status, reason.text);
    }
}

static unsigned on_socket(plait_uct_watch_t *watch, uint32_t events)
{
    shm_lane_t *lane = (shm_lane_t *)((char *)watch - offsetof(shm_lane_t, socket));
    char bells[256];
    ssize_t length;

    (void)events;
    shm_poll_wake(lane);
    if (lane->state == SHM_GREETING) {
        greet(lane);
    } else if ((length = recv(watch->fd, bells, sizeof(bells), 0)) == 0 ||
               (length < 0 && errno != EAGAIN)) {
        shm_ring_drain(lane);
        shm_fail(lane, PLAIT_ERR_RESET, "the peer exited or closed the lane");
    } else if (length > 0 && bells[0] == NO_ROOM) {
        shm_fail(lane, PLAIT_ERR_BUSY, "the peer has run out of memory or address space");
    }

    return 1 + shm_serve(lane);
}

/* ---- Accepting ---- */

static void accept_lane(shm_iface_t *iface, int fd)
{
    plait_uct_host_t *host = iface->base.host;
    shm_lane_t *lane = lane_create(iface, SHM_GREETING);
    plait_uct_reason_t reason;

    if (lane == NULL) {
        shm_explain(&reason, PLAIT_ERR_NO_MEMORY, "cannot accept a peer: memory ran out");
        warn_once(iface, &reason);
        close(fd);
    } else if (lane_take_socket(lane, fd, &reason) != PLAIT_OK) {
        host->log(host, PLAIT_UCT_LOG_DEBUG, "shm: dropped a connection: %s", reason.text);
        shm_close(&lane->base, false);
    } else if (!host->accepted(host, &lane->base, NULL)) {
        shm_close(&lane->base, false);
    } else {
        on_socket(&lane->socket, EPOLLIN);
    }
}

/* The connection stays in the backlog, and would wake the worker without end. */
static void pause_listening(shm_iface_t *iface)
{
    plait_uct_reason_t reason;

    shm_explain_errno(&reason, "accept a peer");
    warn_once(iface, &reason);
    iface->base.host->watch(iface->base.host, &iface->listener, 0);
    iface->listen_at = shm_clock() + SHM_LISTEN_PAUSE;
}

void shm_resume_listening(shm_iface_t *iface)
{
    if (shm_clock() >= iface->listen_at) {
        iface->listen_at = 0;
        iface->base.host->watch(iface->base.host, &iface->listener, EPOLLIN);
    }
}

static unsigned on_listener(plait_uct_watch_t *watch, uint32_t events)
{
    shm_iface_t *iface = (shm_iface_t *)((char *)watch - offsetof(shm_iface_t, listener));
    unsigned count = 0;

    (void)events;
    for (; count < ACCEPT_BATCH; count++) {
        int fd = plait_off_standard(accept4(watch->fd, NULL, NULL, SOCKET_FLAGS));

        if (fd < 0) {
            if (errno != EAGAIN && count == 0) {
                pause_listening(iface);
            }
            break;
        }
        accept_lane(iface, fd);
    }
    return count;
}

plait_status_t shm_listen(shm_iface_t *iface, uint64_t name, plait_uct_reason_t *reason)
{
    struct sockaddr_un address;
    socklen_t length = socket_address(name, &address);
    int fd = plait_off_standard(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));
    plait_status_t status;

    if (fd < 0) {
        return shm_explain_errno(reason, "open a socket");
    }

    iface->listener = (plait_uct_watch_t){.fd = fd, .handler = on_listener};
    if (bind(fd, (const struct sockaddr *)&address, length) != 0 || listen(fd, INT_MAX) != 0) {
        status = shm_explain_errno(reason, "listen on a Unix socket");
    } else {
        status = iface->base.host->watch(iface->base.host, &iface->listener, EPOLLIN);
        if (status == PLAIT_OK) {
            return PLAIT_OK;
        }
        shm_explain(reason, status, "cannot watch the listening socket");
    }

    close(fd);
    return status;
}
