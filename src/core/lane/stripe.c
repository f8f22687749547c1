/* Spreading bulk data over lanes by their real speed.
 *
 * Each lane is kept only a few milliseconds ahead of the wire, so a faster one comes back for more
 * sooner. Near the end of the data, a slow lane takes nothing that the fastest would finish first.
 */
#include "base/minmax.h"
#include "core/session/transfer.h"

#define LONE_CHUNK ((size_t)1 << 20)
#define SHARED_CHUNK ((size_t)64 << 10)
#define BATCH ((size_t)2 << 20) /* bytes in one progress call */
#define LEAD_MS 4
#define LEAST_LEAD (2 * SHARED_CHUNK)
#define DRY_BACKLOG ((size_t)10 << 10) /* a last packet, whose acknowledgement may be delayed */
#define STALE_NS (100 * PLAIT_MS)      /* a sample this long spans a pause in the traffic */
#define SAMPLE_NS (2 * PLAIT_MS)
#define PACE_NS (500 * PLAIT_US)

typedef struct plait_lane_speed speed_t;

/* Records go first on their carrier, and never inside a chunk. */
static bool is_free(plait_lane_t *lane)
{
    const plait_records_t *records = &lane->session->records;

    return plait_lane_flush(lane) && (records->carrier != lane || records->unsent == 0);
}

static plait_task_t *next_source(plait_session_t *session)
{
    return plait_task_first(&session->tasks[PLAIT_STAGE_SOURCING]);
}

/* A device's nominal speed says little about the path, so every lane starts modestly. */
static uint64_t bytes_per_ms(const plait_lane_t *lane)
{
    return lane->speed.bytes_per_ms != 0 ? lane->speed.bytes_per_ms : LEAST_LEAD / LEAD_MS;
}

/* A lane that ran dry shows only a lower bound of its speed. One that was passed over shows
 * nothing, so it is slowly thought faster until it is tried again. */
static uint64_t revise(uint64_t estimate, uint64_t sample, bool ran_dry)
{
    if (!ran_dry || sample > estimate) {
        return 1 + (7 * estimate + sample) / 8;
    }
    return sample == 0 ? plait_min(1 + estimate + estimate / 128, UINT32_MAX) : estimate;
}

static void measure(plait_lane_t *lane, uint64_t now)
{
    speed_t *speed = &lane->speed;
    plait_uct_health_t health = {0};
    uint64_t elapsed = now - speed->sampled_at;

    if (lane->ops->health == NULL) {
        speed->backlog = 0;
        return;
    }
    lane->ops->health(lane->uct, &health);
    speed->ran_dry |= plait_min(speed->backlog, health.backlog) < DRY_BACKLOG;
    speed->backlog = health.backlog;
    if (speed->least_rtt == 0 || health.rtt_ns < speed->least_rtt) {
        speed->least_rtt = health.rtt_ns;
    }
    if (elapsed >= SAMPLE_NS) {
        uint64_t sample = (health.delivered - speed->delivered) * PLAIT_MS / elapsed;

        speed->bytes_per_ms =
            revise(bytes_per_ms(lane), sample, speed->ran_dry || elapsed > STALE_NS);
        speed->sampled_at = now;
        speed->delivered = health.delivered;
        speed->ran_dry = false;
    }
}

static uint64_t finish_us(const plait_lane_t *lane, uint64_t more)
{
    return (lane->speed.backlog + more) * 1000 / bytes_per_ms(lane);
}

/* Counts only as far as makes a difference. */
static uint64_t bytes_waiting(plait_session_t *session)
{
    uint64_t bytes = 0;

    plait_list_for_each (link, &session->tasks[PLAIT_STAGE_SOURCING]) {
        const plait_ranges_t *ranges = &plait_task_at(link)->ranges;

        bytes += ranges->items[ranges->count - 1].end - ranges->items[0].start;
        if (bytes > 64 * BATCH) {
            break;
        }
    }
    return bytes;
}

static size_t chunk_for(const plait_lane_t *lane)
{
    return plait_min(plait_max(bytes_per_ms(lane) / 4, SHARED_CHUNK / 4), LONE_CHUNK / 4);
}

/* The lane that would finish its next chunk first, among those that should take one now. */
static plait_lane_t *choose(plait_session_t *session, uint64_t waiting)
{
    plait_lane_t *chosen = NULL;
    uint64_t alone_us = UINT64_MAX;

    plait_lane_map_for_each (slot, session->live) {
        alone_us = plait_min(alone_us, finish_us(session->slots[slot].lane, waiting));
    }
    plait_lane_map_for_each (slot, session->live) {
        plait_lane_t *lane = session->slots[slot].lane;
        uint64_t lead = bytes_per_ms(lane) * (LEAD_MS + 2 * lane->speed.least_rtt / PLAIT_MS);
        uint64_t done_us = finish_us(lane, plait_min(waiting, chunk_for(lane)));

        if (lane->speed.backlog < plait_max(lead, LEAST_LEAD) && done_us <= alone_us &&
            (chosen == NULL ||
             done_us < finish_us(chosen, plait_min(waiting, chunk_for(chosen)))) &&
            is_free(lane)) {
            chosen = lane;
        }
    }
    return chosen != NULL && chosen->state == PLAIT_LANE_LIVE ? chosen : NULL;
}

static size_t share(plait_session_t *session)
{
    uint64_t now = plait_clock();
    uint64_t waiting = bytes_waiting(session);
    size_t sent = 0;

    plait_lane_map_for_each (slot, session->live) {
        measure(session->slots[slot].lane, now);
    }
    while (sent < BATCH && next_source(session) != NULL) {
        plait_lane_t *lane = choose(session, plait_max(plait_excess(waiting, sent), 1));

        if (lane == NULL || next_source(session) == NULL) {
            plait_worker_timer(session->worker, &session->pace, now + PACE_NS);
            break;
        }
        size_t length = plait_lane_send_chunk(lane, next_source(session), chunk_for(lane));

        lane->speed.backlog += length;
        sent += length;
    }
    return sent;
}

unsigned plait_stripe(plait_session_t *session)
{
    plait_lane_t *lane = session->records.carrier;
    size_t sent = 0;

    plait_lane_map_for_each (slot, session->live) {
        plait_lane_flush(session->slots[slot].lane);
    }
    if (next_source(session) == NULL) {
        return 0;
    }
    if ((session->live & (session->live - 1)) != 0) {
        return share(session) > 0;
    }
    while (sent < BATCH && lane != NULL && is_free(lane) && next_source(session) != NULL) {
        sent += plait_lane_send_chunk(lane, next_source(session), LONE_CHUNK);
    }
    return sent > 0;
}
