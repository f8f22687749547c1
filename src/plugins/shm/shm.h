/* The shared-memory transport's private state, and what its files call in each other. */
#ifndef PLAIT_SHM_SHM_H
#define PLAIT_SHM_SHM_H

#include "base/contest.h"
#include "base/standard.h"
#include "layout.h"

#include <plait/uct.h>
#include <sys/types.h>
#include <time.h>

#define SHM_DEVICE "memory"
#define SHM_MILLISECOND UINT64_C(1000000)
#define SHM_REDIAL_INTERVAL (2 * SHM_MILLISECOND)
#define SHM_LISTEN_PAUSE (50 * SHM_MILLISECOND)
#define shm_unlikely(condition) __builtin_expect(!!(condition), 0)

enum {
    SHM_SETTING_BUDGET,
    SHM_SETTING_CROSS_READ
};

typedef enum shm_state {
    SHM_DIALLING, /* the peer's backlog was full */
    SHM_GREETING, /* accepted; the segment has yet to come */
    SHM_OPEN,
    SHM_FAILED
} shm_state_t;

enum {
    SHM_FILL_PLAINLY,
    SHM_FILL_STREAMING,
    SHM_FILL_WAYS
};

/* A frame in the data area that the peer may still need. */
typedef struct shm_extent {
    uint16_t number; /* the low bits */
    uint16_t line;
} shm_extent_t;

typedef struct shm_reader {
    const shm_cell_t *cell; /* where the next frame will appear */
    uint32_t next;
    uint64_t lag_until; /* zero unless the writer is being given a head start */
    uint32_t caught_up; /* `next` when the ring was last found empty */
    bool last_was_long;
    uint8_t singles; /* answers that may yet be taken to have come alone */
    bool waiting;    /* a progress call has found `cell` empty */
    const shm_cell_t *cells;
    const uint8_t *data;
    const plait_uct_host_t *host;
} shm_reader_t;

typedef struct shm_writer {
    shm_cell_t *cells;
    uint32_t next;
    uint32_t mask;       /* one less than the ring's cells */
    uint32_t limit;      /* `next` may not reach it; equal to it while the lane is not open */
    uint32_t line;       /* of the reservation, or SHM_IN_CELL */
    uint32_t burst_from; /* `next` when a frame last came the other way */
    bool two_lines;      /* the last frame reached its cell's second line */
    bool cramped;        /* a frame has been refused for want of a cell */
    uint32_t oldest;     /* not known to be consumed */
    uint32_t refused;    /* the size that the core waits to have room for */

    uint8_t *data;
    uint32_t capacity; /* the part of the data area in use, in bytes */
    uint32_t end;      /* of the newest extent, in bytes */
    uint32_t stop;     /* of the room that is known to be free after that */
    uint32_t claimed;  /* and of the part of it that has been taken from the reader */
    uint32_t first;    /* index of the oldest extent */
    uint32_t last;     /* one past the newest */
    plait_contest_t filling;
    uint8_t laps;
    bool used; /* since idle areas were last looked for */
    bool returning;
    uint32_t returned; /* the next frame for `unread` */
    shm_extent_t extents[SHM_MOST_CELLS];
} shm_writer_t;

typedef struct shm_lane {
    plait_uct_lane_t base;
    struct shm_iface *iface;
    plait_uct_watch_t socket; /* its descriptor is negative unless watched */
    shm_segment_t *segment;
    uint64_t peer_name;
    uint64_t retry_at;
    uint64_t sure_at;  /* when the peer must have seen the wish for fences, or zero if it has */
    uint32_t armed_at; /* the traffic count when a bell was last asked for */
    uint32_t tidied_at;
    unsigned index; /* in the iface's array */
    pid_t peer_pid; /* zero if its memory cannot be read */

    /* An idle poll reads only this line of the lane. */
    shm_state_t state __attribute__((aligned(SHM_LINE)));
    bool blocked; /* the core waits for `writable` */
    bool fenced;  /* the peer is asked for fences */
    shm_side_t *ours;
    shm_side_t *theirs;
    shm_reader_t reader;
    shm_writer_t writer;
} shm_lane_t;

typedef struct shm_iface {
    plait_uct_iface_t base;
    shm_lane_t **lanes; /* the polled ones, then the parked ones */
    unsigned polled;
    unsigned count;
    unsigned capacity;
    unsigned rounds;
    unsigned glance; /* the parked lane to look at next */
    uint64_t tidy_at;
    uint64_t listen_at; /* when to accept again after running out of descriptors, or zero */
    bool warned;
    plait_uct_watch_t listener;

    int64_t budget; /* what is left for widening data areas; a replay can overdraw it */
    uint64_t reclaim_at;

    struct shm_shelf *shelves;
    struct shm_exposure *spare_exposures;
    uint64_t next_token;
    struct shm_cross_call *call;
} shm_iface_t;

static inline shm_lane_t *shm_lane_of(plait_uct_lane_t *base)
{
    return (shm_lane_t *)base;
}

static inline shm_iface_t *shm_iface_of(plait_uct_iface_t *base)
{
    return (shm_iface_t *)base;
}

/* The host's clock lags, so it cannot prove that a short time has passed. */
static inline uint64_t shm_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * SHM_MILLISECOND + (uint64_t)now.tv_nsec;
}

static inline bool shm_fills_past_cache(const shm_writer_t *writer)
{
    return writer->filling.leader == SHM_FILL_STREAMING;
}

static inline bool shm_has_frame(const shm_lane_t *lane)
{
    return shm_header_is_for(__atomic_load_n(&lane->reader.cell->header, __ATOMIC_ACQUIRE),
                             lane->reader.next);
}

/* system.c */
plait_status_t shm_explain(plait_uct_reason_t *reason, plait_status_t status, const char *format,
                           ...) __attribute__((format(printf, 3, 4)));
plait_status_t shm_explain_errno(plait_uct_reason_t *reason, const char *action);
/* These set errno, and return -1 or NULL. */
int shm_file_create(const char *name, size_t size);
void *shm_file_map(int fd, size_t offset, size_t length, int protection, void *over);
bool shm_file_is_sealed(int fd, size_t size);

/* ring.c */
void shm_ring_start(shm_lane_t *lane, shm_segment_t *segment, unsigned side);
void shm_ring_stop_reading(shm_lane_t *lane);
void shm_ring_stop_writing(shm_lane_t *lane);

/* reader.c */
unsigned shm_ring_receive(shm_lane_t *lane);
void shm_ring_drain(shm_lane_t *lane);

/* writer.c */
bool shm_ring_refresh(shm_lane_t *lane);
bool shm_ring_has_room(const shm_lane_t *lane);
uint8_t *shm_reserve(plait_uct_lane_t *base, size_t least, size_t *most);
void shm_commit(plait_uct_lane_t *base, size_t length);
const uint8_t *shm_unread(plait_uct_lane_t *base, size_t *length);

/* fill.c, where the processor has streaming stores */
void shm_fill(plait_uct_lane_t *base, uint8_t *to, const struct iovec *iov, unsigned count);

/* budget.c */
/* Doubles the data area if the budget allows, or if a frame of `least` bytes could never fit. */
bool shm_widen(shm_lane_t *lane, size_t least);
/* Finds pages for all the cells, if the budget allows. */
bool shm_add_cells(shm_lane_t *lane);
void shm_return_budget(shm_lane_t *lane);

/* poll.c */
bool shm_poll_add(shm_lane_t *lane);
void shm_poll_remove(shm_lane_t *lane);
void shm_poll_wake(shm_lane_t *lane);
unsigned shm_serve(shm_lane_t *lane);
unsigned shm_progress(plait_uct_iface_t *base);
uint64_t shm_arm(plait_uct_iface_t *base);

/* lane.c */
plait_status_t shm_listen(shm_iface_t *iface, uint64_t name, plait_uct_reason_t *reason);
void shm_resume_listening(shm_iface_t *iface);
plait_status_t shm_connect(plait_uct_iface_t *base, const plait_uct_device_t *local,
                           const plait_uct_device_t *remote, plait_uct_lane_t **result,
                           plait_uct_reason_t *reason);
void shm_redial(shm_lane_t *lane);
void shm_ring_bell(shm_lane_t *lane);
void shm_fail(shm_lane_t *lane, plait_status_t why, const char *reason);
void shm_mark_closed(plait_uct_lane_t *base);
void shm_close(plait_uct_lane_t *base, bool deliver);

/* cross.c */
/* Yama's ptrace_scope, if that keeps this process from reading any but its own children. Or zero.
 */
unsigned shm_barring_scope(void);
plait_status_t shm_expose(plait_uct_iface_t *base, const void *address, size_t length,
                          plait_uct_memory_t **memory);
void shm_withdraw(plait_uct_iface_t *base, plait_uct_memory_t *memory);
void shm_free_exposures(shm_iface_t *iface);
plait_status_t shm_read(plait_uct_lane_t *base, const plait_uct_fetch_t *fetches, unsigned count);

/* region.c */
plait_status_t shm_allocate(void *fixed, size_t length, plait_uct_memory_t **memory,
                            plait_uct_reason_t *reason);
void shm_hold(plait_uct_memory_t *memory);
void shm_release(plait_uct_memory_t *memory);
plait_status_t shm_replace(plait_uct_memory_t *old, plait_uct_memory_t *fresh,
                           plait_uct_reason_t *reason);
plait_status_t shm_attach(const uint8_t key[PLAIT_UCT_KEY_SIZE], size_t length, bool writable,
                          plait_uct_memory_t **memory);
void shm_detach(plait_uct_memory_t *memory);

#endif
