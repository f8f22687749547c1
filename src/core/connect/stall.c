/* Stalls: lanes that keep opening and failing while nothing is delivered.
 *
 * A handshake is small and needs little memory, so it can succeed where no message can. Only
 * delivered work shows that a path is of use: a record that the peer has acknowledged, or a chunk's
 * bytes that its kernel has. A busy peer finishes no handshake, and so never stalls. */
#include "base/minmax.h"
#include "core/connect/connect.h"

#define LEAST_STRIKES 3            /* after the failure that began the stall */
#define REDIAL_NS (300 * PLAIT_MS) /* the most that back-off and a handshake count for */
#define GREETING_NS PLAIT_SECOND   /* and a handshake that is stuck */
#define LATE_NS (150 * PLAIT_MS)   /* that a look may be, with the worker still present */
#define CALM_NS (2 * PLAIT_SECOND) /* with the peer timeout, a gap that ends a stall */

/* Beyond the round trip. It outlasts a delayed acknowledgement. */
#define SILENCE_NS (150 * PLAIT_MS)
#define REPRIEVE_NS PLAIT_SECOND /* and this, three retransmissions */

/* Nothing shows that a device's large request is getting on, so its time on a slow path counts as
 * part of the round trip. */
#define SLOW_NS_PER_BYTE 125
#define LONGEST_REQUEST ((uint64_t)1 << 20)

/* Whether an operation may wait for a device, which only closing the lane stops. */
static bool may_anchor_work(const plait_lane_t *lane)
{
    return plait_lane_offloads(lane) &&
           (plait_lane_is_doubted(lane) ? connect_of(lane)->anchored : plait_lane_holds_work(lane));
}

/* A lane whose work can leave it (doubt.c) need not close early. But with all lanes silent there is
 * nowhere to go, and other paths should soon be dialled. */
static uint64_t reprieve_of(const plait_lane_t *lane)
{
    const plait_session_t *session = lane->session;
    plait_lane_map_t others = connect_of(session)->live & ~plait_lane_bit(connect_of(lane)->slot);
    uint64_t reprieve = others != 0 ? PLAIT_RESEND_NS : 0;

    plait_lane_map_for_each (slot, others) {
        uint64_t since = connect_of(plait_session_lane(session, slot))->silent_since;

        reprieve =
            since == 0 || session->worker->now < since + PLAIT_RESEND_NS ? REPRIEVE_NS : reprieve;
    }
    return may_anchor_work(lane)
               ? 0
               : plait_min(reprieve, session->worker->settings->peer_timeout_ns / 4);
}

uint64_t plait_stall_patience(const plait_lane_t *lane, const plait_uct_health_t *health)
{
    uint64_t chosen = lane->session->worker->settings->lane_timeout_ns;
    uint64_t reprieve = lane->state == PLAIT_LANE_LIVE ? reprieve_of(lane) : 0;
    uint64_t request = plait_lane_offloads(lane) ? plait_min(health->backlog, LONGEST_REQUEST) : 0;
    uint64_t round_trip = health->rtt_ns + request * SLOW_NS_PER_BYTE;

    return chosen != 0 ? chosen : plait_max(SILENCE_NS, reprieve) + 4 * round_trip;
}

/* Wraps, so only differences mean anything. */
static uint32_t in_ms(uint64_t time)
{
    return (uint32_t)(time / PLAIT_MS);
}

/* Counts the time since the last failure, but no more than `patience` explains: the rest was an
 * outage, or somebody was busy. A lane from before the stall may merely be slow to be noticed,
 * and then this returns false. */
static bool strike(plait_session_t *session, const plait_lane_t *lane, plait_status_t why,
                   uint64_t patience)
{
    plait_stall_t *stall = &connect_of(session)->paths->stall;
    uint32_t now = in_ms(plait_clock());
    uint64_t gap = (now - stall->struck_ms) * PLAIT_MS;
    uint64_t most = plait_sum(patience, REDIAL_NS);

    if (stall->why == PLAIT_OK ||
        plait_excess(gap, most) > plait_max(session->worker->settings->peer_timeout_ns, CALM_NS)) {
        *stall = (plait_stall_t){.began_ms = now};
    } else if ((int32_t)(in_ms(lane->since) - stall->began_ms) >= 0) {
        stall->lasted_ms += in_ms(plait_min(gap, most));
        stall->strikes = (uint8_t)plait_min(stall->strikes + 1U, LEAST_STRIKES);
    } else {
        return false;
    }
    stall->struck_ms = now;
    stall->why = (int8_t)why;
    return true;
}

void plait_stall_observe(plait_lane_t *lane, const plait_uct_health_t *health)
{
    if (connect_of(lane)->chunked &&
        (uint32_t)lane->counters->bytes_sent - connect_of(lane)->chunk_at >
            health->backlog + sizeof(plait_wire_chunk_t)) {
        connect_of(lane)->chunked = false;
        plait_stall_clear(connect_of(lane->session)->paths);
    }
}

/* For how long the peer's kernel, having accepted a dial, has taken none of its handshake. That is
 * no outage, and lanes then come only as often as the peer dials them. */
static uint64_t greeting_stuck_for(plait_session_t *session)
{
    uint64_t longest = 0;

    plait_list_for_each (link, &connect_of(session)->joining) {
        plait_lane_t *dial = plait_lane_at(link);

        if (dial->state == PLAIT_LANE_GREETING && plait_lane_health(dial).waiting) {
            longest = plait_max(longest, plait_clock() - dial->since);
        }
    }
    return plait_min(longest, GREETING_NS);
}

/* Records pass while chunks do not, since they tell of each failure and ask again. So once a chunk
 * is stuck, they count neither way. */
void plait_stall_lane_lost(plait_session_t *session, plait_lane_t *lane, plait_status_t why)
{
    plait_stall_t *stall = &connect_of(session)->paths->stall;
    uint32_t acked = (uint32_t)session->records.acked;
    plait_uct_health_t health = plait_lane_health(lane);

    plait_stall_observe(lane, &health);
    bool records_pass = acked != stall->acked;

    if (records_pass && !stall->chunked) {
        plait_stall_clear(connect_of(session)->paths);
    }
    if (connect_of(lane)->chunked || !records_pass || !stall->chunked) {
        strike(session, lane, why,
               plait_sum(plait_stall_patience(lane, &health), greeting_stuck_for(session)));
    }
    stall->acked = acked;
    stall->chunked |= connect_of(lane)->chunked;
}

void plait_stall_skip_absence(plait_session_t *session, uint64_t now)
{
    plait_paths_t *paths = connect_of(session)->paths;
    uint64_t absence = plait_excess(now, paths->due_at + LATE_NS);

    if (session->state == PLAIT_SESSION_CONNECTING && paths->due_at != 0) {
        paths->checked_at += absence;
        paths->due_at += absence;
        paths->stall.struck_ms += in_ms(absence);
    }
}

/* A busy peer leaves a dial open and says nothing, so the time for which one stood does not count.
 * But a peer that has replied may have spent a while on a next packet that was too large.
 *
 * Dials that were under way together are lost together, and count once. */
void plait_stall_dial_dropped(plait_session_t *session, const plait_lane_t *dial)
{
    plait_stall_t *stall = &connect_of(session)->paths->stall;
    uint64_t spent = connect_of(dial)->handshake->replied
                         ? plait_min(plait_clock() - dial->since, 2 * GREETING_NS)
                         : 0;

    plait_stall_skip_absence(session, plait_clock());
    if (strike(session, dial, PLAIT_ERR_RESET, spent)) {
        stall->began_ms = stall->struck_ms;
    }
}

bool plait_stall_is_on(const plait_session_t *session)
{
    const plait_stall_t *stall = &connect_of(session)->paths->stall;

    return stall->why != PLAIT_OK && stall->acked == (uint32_t)session->records.acked;
}

bool plait_stall_is_hopeless(const plait_session_t *session)
{
    const plait_stall_t *stall = &connect_of(session)->paths->stall;

    return stall->strikes >= LEAST_STRIKES &&
           stall->lasted_ms * PLAIT_MS >= session->worker->settings->peer_timeout_ns;
}
