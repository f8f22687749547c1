/* The poller, on epoll, a timerfd and an eventfd. */
#include "base/poller.h"
#include "base/descriptors.h"
#include "base/list.h"
#include "base/log.h"
#include "base/platform.h"
#include "base/standard.h"
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#define BATCH 64
#define MAX_BATCHES 64

struct plait_poller {
    int fd;
    plait_uct_watch_t alarm;
    uint64_t alarm_time;
    plait_uct_watch_t signal;
    atomic_bool signalled;
    int ready_count;
    struct epoll_event ready[BATCH];
};

/* Setting a timerfd, also to never, makes it unreadable again. */
static void set_alarm(plait_poller_t *poller, uint64_t when)
{
    struct itimerspec spec = {0};

    if (when != PLAIT_NEVER) {
        spec.it_value.tv_sec = (time_t)(when / PLAIT_SECOND);
        spec.it_value.tv_nsec = (long)(when % PLAIT_SECOND) | 1;
    }
    poller->alarm_time = when;
    timerfd_settime(poller->alarm.fd, TFD_TIMER_ABSTIME, &spec, NULL);
}

static unsigned on_alarm(plait_uct_watch_t *watch, uint32_t events)
{
    (void)events;
    set_alarm(plait_container_of(watch, plait_poller_t, alarm), PLAIT_NEVER);
    return 0;
}

plait_status_t plait_poller_create(plait_poller_t **result)
{
    plait_poller_t *poller = calloc(1, sizeof *poller);

    if (poller == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a worker");
    }
    poller->fd = plait_off_standard(epoll_create1(EPOLL_CLOEXEC));
    poller->alarm.fd =
        plait_off_standard(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    poller->alarm.handler = on_alarm;
    poller->alarm_time = PLAIT_NEVER;
    poller->signal.fd = plait_off_standard(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (poller->fd < 0 || poller->alarm.fd < 0 || poller->signal.fd < 0 ||
        !plait_descriptor_add(poller->fd) ||
        plait_poller_watch(poller, &poller->alarm, EPOLLIN) != PLAIT_OK ||
        plait_poller_watch(poller, &poller->signal, EPOLLIN) != PLAIT_OK) {
        int error = errno;

        plait_poller_destroy(poller);
        return plait_fail(error == EMFILE   ? PLAIT_ERR_LIMIT
                          : error == ENOMEM ? PLAIT_ERR_NO_MEMORY
                                            : PLAIT_ERR_SYSTEM,
                          "cannot open a worker's descriptors: %s%s", strerror(error),
                          error == EMFILE ? "; raise ulimit -n" : "");
    }
    *result = poller;
    return PLAIT_OK;
}

void plait_poller_destroy(plait_poller_t *poller)
{
    plait_descriptor_close(poller->signal.fd);
    plait_descriptor_close(poller->alarm.fd);
    plait_descriptor_close(poller->fd);
    free(poller);
}

int plait_poller_fd(const plait_poller_t *poller)
{
    return poller->fd;
}

plait_status_t plait_poller_watch(plait_poller_t *poller, plait_uct_watch_t *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (events == PLAIT_UCT_SET_ASIDE) {
        return epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL) == 0 ? PLAIT_OK
                                                                          : PLAIT_ERR_SYSTEM;
    }
    if (epoll_ctl(poller->fd, EPOLL_CTL_MOD, watch->fd, &event) == 0) {
        return PLAIT_OK;
    }
    if (epoll_ctl(poller->fd, EPOLL_CTL_ADD, watch->fd, &event) != 0) {
        return errno == ENOMEM ? PLAIT_ERR_NO_MEMORY : PLAIT_ERR_SYSTEM;
    }
    if (!plait_descriptor_add(watch->fd)) {
        epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
        return PLAIT_ERR_NO_MEMORY;
    }
    return PLAIT_OK;
}

void plait_poller_unwatch(plait_poller_t *poller, plait_uct_watch_t *watch)
{
    for (int i = 0; i < poller->ready_count; i++) {
        if (poller->ready[i].data.ptr == watch) {
            poller->ready[i].data.ptr = NULL;
        }
    }
    epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
    plait_descriptor_close(watch->fd);
}

static unsigned poll_batch(plait_poller_t *poller)
{
    unsigned work = 0;

    poller->ready_count = epoll_wait(poller->fd, poller->ready, BATCH, 0);
    for (int i = 0; i < poller->ready_count; i++) {
        plait_uct_watch_t *watch = poller->ready[i].data.ptr;

        if (watch != NULL && watch->handler != NULL) {
            work += watch->handler(watch, poller->ready[i].events);
        }
    }
    return work;
}

/* Timers run next, and must not take an event that was not read for one that did not come. */
unsigned plait_poller_poll(plait_poller_t *poller)
{
    unsigned work = poll_batch(poller);

    for (unsigned i = 1; i < MAX_BATCHES && poller->ready_count == BATCH; i++) {
        work += poll_batch(poller);
    }
    poller->ready_count = 0;
    return work;
}

void plait_poller_alarm(plait_poller_t *poller, uint64_t when)
{
    if (when < poller->alarm_time) {
        set_alarm(poller, when);
    }
}

/* The flag follows the write, so the descriptor is never left readable with the flag down. */
void plait_poller_signal(plait_poller_t *poller)
{
    int error = errno;

    eventfd_write(poller->signal.fd, 1);
    atomic_store(&poller->signalled, true);
    errno = error;
}

bool plait_poller_take_signal(plait_poller_t *poller)
{
    eventfd_t count;

    if (!atomic_exchange(&poller->signalled, false)) {
        return false;
    }
    eventfd_read(poller->signal.fd, &count);
    return true;
}

bool plait_poller_sleep(const plait_poller_t *poller, int timeout_ms)
{
    struct pollfd wanted = {.fd = poller->fd, .events = POLLIN};

    return poll(&wanted, 1, timeout_ms) != 0;
}
