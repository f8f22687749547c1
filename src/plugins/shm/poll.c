/* Decides which lanes a progress call looks at, and asks for doorbells on the others.
 *
 * A bell is safe only if the peer has a fence between publishing and reading our wish. That fence
 * would slow every frame, so it is wished for too, and only by a worker that sleeps or parks the
 * lane. A peer that misses the new wish has a publication in its store buffer at that moment, which
 * is visible long before SETTLE_TIME has passed. Until then the lane is still looked at. */
#include "shm.h"

#include <stdlib.h>

#define SETTLE_TIME SHM_MILLISECOND
#define TIDY_INTERVAL (20 * SHM_MILLISECOND)

enum {
    ALWAYS_POLLED = 8,  /* so few lanes cost less to poll than a doorbell does */
    GLANCE_ROUNDS = 64, /* between looks at one parked lane, each of which misses the cache */
    TIDY_ROUNDS = 256,  /* between looks at the clock */
    AWAKE_FRAMES = 256  /* with no sleep among them, which end the wish for fences */
};

/* ---- The set ---- */

static void swap_places(shm_lane_t *lane, unsigned index)
{
    shm_lane_t **lanes = lane->iface->lanes;

    lanes[lane->index] = lanes[index];
    lanes[lane->index]->index = lane->index;
    lanes[index] = lane;
    lane->index = index;
}

static void park(shm_lane_t *lane)
{
    if (lane->index < lane->iface->polled) {
        swap_places(lane, --lane->iface->polled);
    }
}

void shm_poll_wake(shm_lane_t *lane)
{
    if (lane->index >= lane->iface->polled) {
        swap_places(lane, lane->iface->polled++);
    }
}

bool shm_poll_add(shm_lane_t *lane)
{
    shm_iface_t *iface = lane->iface;

    if (iface->count == iface->capacity) {
        unsigned capacity = 2 * iface->capacity + ALWAYS_POLLED;
        shm_lane_t **lanes = reallocarray(iface->lanes, capacity, sizeof(shm_lane_t *));

        if (lanes == NULL) {
            return false;
        }
        iface->lanes = lanes;
        iface->capacity = capacity;
    }

    lane->index = iface->count++;
    iface->lanes[lane->index] = lane;
    shm_poll_wake(lane);
    return true;
}

void shm_poll_remove(shm_lane_t *lane)
{
    park(lane);
    swap_places(lane, --lane->iface->count);
}

/* ---- Wishes ---- */

static uint32_t traffic(const shm_lane_t *lane)
{
    return lane->reader.next + lane->writer.next;
}

static bool has_work(shm_lane_t *lane)
{
    return shm_has_frame(lane) ||
           (lane->blocked && (!shm_ring_refresh(lane) || shm_ring_has_room(lane)));
}

static void ask_for_bell(shm_lane_t *lane)
{
    uint32_t wish = SHM_WISH_FENCE | SHM_WISH_FRAMES | (lane->blocked ? SHM_WISH_ROOM : 0);

    if (__atomic_load_n(&lane->ours->wish, __ATOMIC_RELAXED) != wish) {
        __atomic_store_n(&lane->ours->wish, wish, __ATOMIC_RELAXED);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);

    lane->armed_at = traffic(lane);
    if (!lane->fenced) {
        lane->fenced = true;
        lane->sure_at = shm_clock() + SETTLE_TIME;
    } else if (lane->sure_at != 0 && shm_clock() >= lane->sure_at) {
        lane->sure_at = 0;
    }
}

/* For how long the lane can go without a look. */
static uint64_t arm_lane(shm_lane_t *lane)
{
    if (lane->state != SHM_OPEN) {
        return lane->state == SHM_DIALLING ? SHM_REDIAL_INTERVAL : PLAIT_UCT_FOREVER;
    }

    /* The first look only saves the peer a needless bell. */
    if (has_work(lane)) {
        return 0;
    }

    ask_for_bell(lane);
    if (has_work(lane)) {
        return 0;
    }
    return lane->sure_at != 0 ? SETTLE_TIME : PLAIT_UCT_FOREVER;
}

/* Parks the lanes that have been idle since the last time. */
static void tidy(shm_iface_t *iface)
{
    uint64_t now;

    if (iface->count <= ALWAYS_POLLED || (now = shm_clock()) < iface->tidy_at) {
        return;
    }

    iface->tidy_at = now + TIDY_INTERVAL;
    for (unsigned i = iface->polled; i-- > 0;) {
        shm_lane_t *lane = iface->lanes[i];

        if (lane->tidied_at != traffic(lane)) {
            lane->tidied_at = traffic(lane);
        } else if (arm_lane(lane) == PLAIT_UCT_FOREVER) {
            /* A write now takes the slow path, which brings the lane back for the answer. */
            shm_ring_stop_writing(lane);
            park(lane);
        }
    }
}

uint64_t shm_arm(plait_uct_iface_t *base)
{
    shm_iface_t *iface = shm_iface_of(base);
    uint64_t sleep = iface->listen_at != 0 ? SHM_LISTEN_PAUSE : PLAIT_UCT_FOREVER;

    tidy(iface);
    for (unsigned i = 0; i < iface->polled && sleep != 0; i++) {
        uint64_t allowed = arm_lane(iface->lanes[i]);

        sleep = allowed < sleep ? allowed : sleep;
    }
    return sleep;
}

/* ---- Progress ---- */

static unsigned unblock(shm_lane_t *lane)
{
    if (lane->state == SHM_DIALLING) {
        shm_redial(lane);
    }
    if (lane->state != SHM_OPEN) {
        return 0;
    }

    if (!shm_ring_refresh(lane)) {
        shm_fail(lane, PLAIT_ERR_PROTOCOL, "the peer claims frames that were never sent");
        return 1;
    }
    if (!shm_ring_has_room(lane)) {
        return 0;
    }

    lane->blocked = false;
    lane->iface->base.host->writable(&lane->base);
    return 1;
}

unsigned shm_serve(shm_lane_t *lane)
{
    unsigned work = shm_has_frame(lane) ? shm_ring_receive(lane) : 0;

    if (lane->blocked) {
        work += unblock(lane);
    }

    if (lane->fenced && traffic(lane) - lane->armed_at > AWAKE_FRAMES) {
        lane->fenced = false;
        __atomic_store_n(&lane->ours->wish, 0, __ATOMIC_RELAXED);
    }
    return work;
}

/* A busy worker reads its doorbells only every few milliseconds. Looking at the parked lanes in
 * turn finds a frame much sooner, unless there are thousands. */
static __attribute__((noinline)) void mind_parked_lanes(shm_iface_t *iface)
{
    if (iface->rounds % TIDY_ROUNDS == 0) {
        tidy(iface);
    }

    if (iface->polled < iface->count) {
        if (++iface->glance >= iface->count || iface->glance < iface->polled) {
            iface->glance = iface->polled;
        }
        if (shm_has_frame(iface->lanes[iface->glance])) {
            shm_poll_wake(iface->lanes[iface->glance]);
        }
    }
}

/* A head start ends early once this side has written, and so may be waiting for an answer. */
static bool is_lagging(shm_lane_t *lane)
{
    if (lane->writer.next != lane->writer.burst_from || shm_clock() >= lane->reader.lag_until) {
        lane->reader.lag_until = 0;
    }
    return lane->reader.lag_until != 0;
}

/* Reports may add lanes to the polled ones, but none leaves before this returns. */
static __attribute__((noinline)) unsigned serve_from(shm_iface_t *iface, unsigned first)
{
    unsigned work = 0;

    for (unsigned i = first; i < iface->polled; i++) {
        shm_lane_t *lane = iface->lanes[i];

        if (shm_unlikely(lane->reader.lag_until != 0) && is_lagging(lane)) {
            continue;
        }
        if (shm_has_frame(lane) || lane->blocked) {
            work += shm_serve(lane);
        }
    }
    return work;
}

static __attribute__((noinline)) unsigned serve_after_chores(shm_iface_t *iface)
{
    if (iface->listen_at != 0) {
        shm_resume_listening(iface);
    }
    if (iface->count > ALWAYS_POLLED && iface->rounds % GLANCE_ROUNDS == 0) {
        mind_parked_lanes(iface);
    }
    return serve_from(iface, 0);
}

/* Makes no call while there is nothing to do, and so saves no register. */
unsigned shm_progress(plait_uct_iface_t *base)
{
    shm_iface_t *iface = shm_iface_of(base);

    if (shm_unlikely((iface->count > ALWAYS_POLLED && ++iface->rounds % GLANCE_ROUNDS == 0) ||
                     iface->listen_at != 0)) {
        return serve_after_chores(iface);
    }

    for (unsigned i = 0; i < iface->polled; i++) {
        shm_lane_t *lane = iface->lanes[i];

        if (shm_unlikely(lane->reader.lag_until != 0 || lane->blocked)) {
            return serve_from(iface, i);
        }
        if (shm_has_frame(lane)) {
            return i + 1 == iface->polled && !lane->fenced ? shm_ring_receive(lane)
                                                           : serve_from(iface, i);
        }
        lane->reader.waiting = true;
    }
    return 0;
}
