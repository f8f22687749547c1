/* The data path of a socket lane: sending, receiving, and choosing when to poll. */
#include "plugins/socket/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    READS_PER_CALL = 16,   /* enough to empty a socket, for a host that seldom makes progress */
    BUFFERED_WEIGHT = 4,   /* of a read that is not placed: more would outrun posted receives */
    READS_TO_DRAIN = 4096, /* more than a socket holds, yet an end if the peer goes on sending */
    TAIL = 256,            /* read past a sink: the next header, and little of what follows it */
    SINK_PIECES = 64,      /* few, since their list is on the stack while the host works */
    HOT_ROUNDS = 1024,
    STEADY_READS = 64, /* repay the system calls of leaving the poll set and coming back */
    BUSY_ROUNDS = 128,
    ROUNDS_PER_POLL = 16
};

typedef enum input {
    INPUT_NONE,
    INPUT_SOME,
    INPUT_MORE,   /* the shared buffer was filled */
    INPUT_PLACED, /* likewise the host's own memory, and the tail */
    INPUT_END
} input_t;

/* Ends the input, so that the failure is reported when the handler has drained it. */
static void defer_failure(plait_socket_lane_t *lane, int error)
{
    if (lane->error == 0) {
        lane->error = error;
        shutdown(lane->watch.fd, SHUT_RD);
    }
}

static bool update_watch(plait_socket_lane_t *lane)
{
    plait_uct_host_t *host = lane->iface->base.host;
    uint32_t events = lane->blocked ? EPOLLIN | EPOLLOUT : EPOLLIN;

    if (events != lane->events && host->watch(host, &lane->watch, events) == PLAIT_OK) {
        lane->events = (uint8_t)events;
    }
    return events == lane->events;
}

static void set_aside(plait_socket_lane_t *lane)
{
    plait_uct_host_t *host = lane->iface->base.host;

    if (host->watch(host, &lane->watch, PLAIT_UCT_SET_ASIDE) == PLAIT_OK) {
        lane->events = 0;
    }
}

bool plait_socket_watch_hot(plait_socket_iface_t *iface)
{
    iface->hot_reads = 0;
    return iface->hot == NULL || update_watch(iface->hot);
}

/* Makes `lane` the hot one, or none. A lane that cannot go back into the poll set stays hot. */
static void heat(plait_socket_iface_t *iface, plait_socket_lane_t *lane)
{
    if (lane == iface->hot) {
        iface->hot_reads++;
    } else if (plait_socket_watch_hot(iface)) {
        iface->hot = lane;
    }
    iface->hot_rounds = HOT_ROUNDS;
}

size_t plait_socket_send(plait_uct_lane_t *base, const struct iovec *iov, unsigned count)
{
    plait_socket_lane_t *lane = (plait_socket_lane_t *)base;
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
    ssize_t result = count == 1 ? send(lane->watch.fd, iov->iov_base, iov->iov_len, MSG_NOSIGNAL)
                                : sendmsg(lane->watch.fd, &message, MSG_NOSIGNAL);
    size_t taken = result > 0 ? (size_t)result : 0;
    size_t offered = 0;

    if (result < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        defer_failure(lane, errno);
    }

    for (unsigned i = 0; i < count; i++) {
        offered += iov[i].iov_len;
    }
    lane->sent += taken;
    if (taken < offered) {
        lane->blocked = true;
        lane->iface->busy_rounds = BUSY_ROUNDS;
        if (!update_watch(lane)) {
            defer_failure(lane, ENOMEM);
        }
    } else if (lane->iface->hot == NULL) {
        heat(lane->iface, lane); /* a reply is likely */
    }
    return taken;
}

/* One read: into the host's own memory if it offers some, and otherwise into the shared buffer. */
static input_t read_once(plait_socket_lane_t *lane)
{
    plait_uct_host_t *host = lane->iface->base.host;
    uint8_t *buffer = lane->iface->buffer;
    struct iovec iov[SINK_PIECES + 1];
    unsigned count = host->sink != NULL ? host->sink(&lane->base, iov, SINK_PIECES) : 0;
    size_t room = count > 0 ? TAIL : PLAIT_SOCKET_BUFFER;
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = count + 1};

    iov[count] = (struct iovec){buffer, room};
    ssize_t result =
        count > 0 ? recvmsg(lane->watch.fd, &message, 0) : recv(lane->watch.fd, buffer, room, 0);
    int error = result < 0 ? errno : 0;
    size_t length = result > 0 ? (size_t)result : 0;

    if (count > 0) {
        size_t placed = 0;

        for (unsigned i = 0; i < count && placed < length; i++) {
            placed += iov[i].iov_len;
        }
        placed = placed < length ? placed : length;
        length -= placed;
        host->landed(&lane->base, placed);
    }

    if (length > 0 && !host->deliver(&lane->base, buffer, length)) {
        lane->state = PLAIT_SOCKET_ENDED;
    }
    if (result > 0) {
        return length < room ? INPUT_SOME : count > 0 ? INPUT_PLACED : INPUT_MORE;
    }
    if (error == EAGAIN || error == EINTR) {
        return INPUT_NONE;
    }
    lane->error = lane->error != 0 ? lane->error : error;
    return INPUT_END;
}

static void report_failure(plait_socket_lane_t *lane, plait_status_t why, const char *reason)
{
    if (lane->state != PLAIT_SOCKET_ENDED) {
        lane->state = PLAIT_SOCKET_ENDED;
        lane->iface->base.host->failed(&lane->base, why, reason);
    }
}

static void report_error(plait_socket_lane_t *lane, const char *action, int error)
{
    plait_uct_reason_t reason;
    plait_status_t why = plait_socket_explain(&reason, action, &lane->base.remote, error);

    report_failure(lane, why, reason.text);
}

void plait_socket_lane_fail(plait_socket_lane_t *lane, plait_status_t why, const char *reason)
{
    for (unsigned i = 0; i < READS_TO_DRAIN && lane->state == PLAIT_SOCKET_OPEN; i++) {
        input_t input = read_once(lane);

        if (input == INPUT_NONE || input == INPUT_END) {
            break;
        }
    }
    report_failure(lane, why, reason);
}

static unsigned receive(plait_socket_lane_t *lane)
{
    input_t input = INPUT_MORE;
    unsigned work = 0;

    for (unsigned weight = 0; (input == INPUT_MORE || input == INPUT_PLACED) &&
                              weight < READS_PER_CALL && lane->state == PLAIT_SOCKET_OPEN;
         weight += input == INPUT_PLACED ? 1 : BUFFERED_WEIGHT) {
        input = read_once(lane);
        work += input != INPUT_NONE;
    }

    if (input == INPUT_END && lane->error == 0) {
        report_failure(lane, PLAIT_ERR_RESET, "the peer closed the connection");
    } else if (input == INPUT_END) {
        report_error(lane, "lost the connection to", lane->error);
    } else if (work > 0) {
        heat(lane->iface, lane);
    }
    return work;
}

static void finish_dial(plait_socket_lane_t *lane)
{
    int error = plait_socket_dial_error(lane->watch.fd);

    error = error != 0 ? error : plait_socket_establish(lane);
    if (error != 0) {
        report_error(lane, "cannot connect to", error);
    }
}

static unsigned handle_events(plait_uct_watch_t *watch, uint32_t events)
{
    plait_socket_lane_t *lane = PLAIT_SOCKET_OWNER(watch, plait_socket_lane_t);
    plait_socket_iface_t *iface = lane->iface;
    unsigned work = 0;

    if (lane->state == PLAIT_SOCKET_DIALLING) {
        finish_dial(lane);
        work++;
    } else if (events & (EPOLLIN | EPOLLERR | EPOLLHUP)) {
        if (iface->hot != NULL && iface->hot != lane) {
            iface->busy_rounds = BUSY_ROUNDS;
        }
        work += receive(lane);
    }

    if ((events & EPOLLOUT) && lane->state == PLAIT_SOCKET_OPEN && lane->error == 0) {
        /* The watch changes afterwards, since the host often fills the socket again. */
        lane->blocked = false;
        iface->base.host->writable(&lane->base);
        update_watch(lane);
        work++;
    }
    return work;
}

/* With one active lane, reading it directly saves a system call on each message. With several, or
 * with one that waits for room, the poll set is cheaper. With none, most rounds are free.
 *
 * The kernel tells the poll set of each packet before it lets go of the socket, and then the
 * progress thread's set as well. So a lane that stays hot leaves the set. */
unsigned plait_socket_progress(plait_uct_iface_t *base)
{
    plait_socket_iface_t *iface = (plait_socket_iface_t *)base;
    plait_socket_lane_t *first = LIST_FIRST(&iface->lanes);
    plait_socket_lane_t *hot = iface->hot;

    if (iface->resume_ns != 0) {
        plait_socket_resume(iface);
    }
    if (first == NULL) {
        return 0;
    }
    if (iface->busy_rounds > 0) {
        iface->busy_rounds--;
        base->host->poll_now(base->host);
        if (plait_socket_watch_hot(iface)) {
            return 0;
        }
    }

    bool covered = first == hot && LIST_NEXT(first, link) == NULL && !first->blocked;

    if (!covered && ++iface->round % ROUNDS_PER_POLL == 0) {
        base->host->poll_now(base->host);
    }
    if (hot == NULL) {
        return 0;
    }
    if (--iface->hot_rounds == 0) {
        heat(iface, NULL);
    } else if (iface->hot_reads >= STEADY_READS && hot->events == EPOLLIN) {
        set_aside(hot);
    }
    return receive(hot);
}

plait_socket_lane_t *plait_socket_lane_create(plait_socket_iface_t *iface, int fd, bool dialled)
{
    plait_socket_lane_t *lane = calloc(1, sizeof(*lane));

    if (lane != NULL) {
        lane->iface = iface;
        lane->watch = (plait_uct_watch_t){fd, handle_events};
        lane->dialled = dialled;
        lane->blocked = dialled;
        if (update_watch(lane)) {
            LIST_INSERT_HEAD(&iface->lanes, lane, link);
            return lane;
        }
    }

    free(lane);
    close(fd);
    return NULL;
}

void plait_socket_close(plait_uct_lane_t *base, bool deliver)
{
    plait_socket_lane_t *lane = (plait_socket_lane_t *)base;
    plait_socket_iface_t *iface = lane->iface;
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};

    if (deliver) {
        /* Closing with unread input would send a reset, and discard the output. */
        plait_socket_leave_to_kernel(lane->watch.fd);
        for (unsigned i = 0; i < READS_TO_DRAIN; i++) {
            if (recv(lane->watch.fd, iface->buffer, PLAIT_SOCKET_BUFFER, MSG_TRUNC) <= 0) {
                break;
            }
        }
    } else {
        setsockopt(lane->watch.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    }

    if (iface->hot == lane) {
        iface->hot = NULL;
    }
    iface->base.host->unwatch(iface->base.host, &lane->watch);
    LIST_REMOVE(lane, link);
    free(lane);
}
