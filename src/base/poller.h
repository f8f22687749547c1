/* A set of watched descriptors with an alarm and a signal, all behind one descriptor to sleep on.
 */
#ifndef PLAIT_BASE_POLLER_H
#define PLAIT_BASE_POLLER_H

#include <plait/uct.h>

typedef struct plait_poller plait_poller_t;

/* Sets the last error. */
plait_status_t plait_poller_create(plait_poller_t **result);
void plait_poller_destroy(plait_poller_t *poller);
int plait_poller_fd(const plait_poller_t *poller);

/* As `watch` and `unwatch` in plait_uct_host_t. */
plait_status_t plait_poller_watch(plait_poller_t *poller, plait_uct_watch_t *watch,
                                  uint32_t events);
void plait_poller_unwatch(plait_poller_t *poller, plait_uct_watch_t *watch);

/* Runs the handlers of ready descriptors, and returns their work. */
unsigned plait_poller_poll(plait_poller_t *poller);

/* Makes the descriptor readable no later than `when`, on plait_clock(). */
void plait_poller_alarm(plait_poller_t *poller, uint64_t when);

/* Makes the descriptor readable until the signal is taken. Async-signal-safe. */
void plait_poller_signal(plait_poller_t *poller);
bool plait_poller_take_signal(plait_poller_t *poller);

/* Sleeps until the descriptor is readable; false if the timeout came first. Needs no lock. */
bool plait_poller_sleep(const plait_poller_t *poller, int timeout_ms);

#endif
