/* Taking in a rendezvous from a sender whose buffer can also be read directly.
 *
 * Which way is faster depends on the caches that the two cores share, and on whether the sender is
 * making progress at all, so the sink uses both. It keeps a little of the front of the data asked
 * for, which the sender copies through the lane. Whenever nothing has come that way, it reads from
 * the back itself.
 *
 * Reading alone is faster still where the sink's cache has the buffer from an earlier message, or
 * the sender is slow to answer. Waiting for the sender is, where a read takes several times as long
 * as a copy. So the sink keeps timing all three ways.
 *
 * A read through a view is quick, but its sender pays later, when it writes that buffer again and
 * must take each line back. So for views the time includes the waits between messages, and a rival
 * has a turn to show that before the one that counts. */
#include "base/minmax.h"
#include "core/bulk/bulk.h"

#define LEAD ((size_t)768 << 10)    /* asked for and not landed; topped up from two thirds */
#define STEP ((size_t)128 << 10)    /* of one read: less than the sender needs to fill a ring */
#define STRIDE ((size_t)512 << 10)  /* of one read alone */
#define TURN ((size_t)4 << 20)      /* of the contest: enough for the lead to matter little */
#define PATIENCE_NS (50 * PLAIT_US) /* before what was asked for is read too */
#define VIEW_PATIENCE_NS (500 * PLAIT_US)
#define SLOWEST_WRITE 4 /* bytes a nanosecond: a longer wait is not spent on writing a message */

enum {
    WAITING,
    ALONE,
    BOTH,
    WAYS
};

typedef struct plait_reading_turn turn_t;

static turn_t *turn_of(plait_reading_t *reading)
{
    return &reading->turns[reading->viewing];
}

static const uint8_t *key_of(const plait_operation_t *operation)
{
    return ((const plait_message_sink_t *)operation)->key;
}

static plait_range_t last_missing(const plait_operation_t *operation)
{
    return bulk_of(operation)->ranges.items[bulk_of(operation)->ranges.count - 1];
}

/* Tops up the lead. Returns the oldest operation with bytes that were not asked for, or NULL. */
static plait_operation_t *ask_ahead(plait_session_t *session, size_t most)
{
    size_t lead = 0;

    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_READING)) {
        plait_operation_t *operation = plait_operation_at(link);
        size_t end = last_missing(operation).end;

        lead += plait_excess(plait_min(operation->offset, end),
                             bulk_of(operation)->ranges.items[0].start);
        if (operation->offset < end && lead < most / 3 * 2) {
            size_t length = plait_min(end - operation->offset, most - lead);

            plait_transfer_pull_more(operation, operation->offset, length);
            operation->offset += length;
            lead += length;
        }
        if (operation->offset < end) {
            return operation;
        }
    }
    return NULL;
}

/* The last bytes that an operation lacks, or of those only the ones that were not asked for. */
static plait_range_t back_of(const plait_operation_t *operation, bool asked_too)
{
    plait_range_t last = last_missing(operation);

    last.start =
        asked_too ? last.start : plait_min(plait_max(last.start, operation->offset), last.end);
    return last;
}

static void land(plait_lane_t *lane, plait_operation_t *operation, size_t offset, size_t length)
{
    lane->counters->bytes_received += length;
    turn_of(&plait_bulk_busy(operation->session)->reading)->bytes += length;
    plait_transfer_landed(operation, offset, length);
}

/* On false the operation has no view any more. */
static bool read_by_view(plait_operation_t *operation, plait_range_t back)
{
    plait_lane_t *lane = operation->session->records.carrier;

    if (lane == NULL || !plait_view_read(operation, lane, back)) {
        bulk_of(operation)->viewed = false;
        return false;
    }
    land(lane, operation, back.start, back.end - back.start);
    return true;
}

static void read_by_lane(plait_operation_t *operation, plait_range_t back)
{
    plait_lane_t *lane = bulk_of(operation)->keyed ? plait_reading_lane(operation->session) : NULL;
    plait_status_t status = lane != NULL ? PLAIT_OK : PLAIT_ERR_UNSUPPORTED;

    for (size_t at = back.start; status == PLAIT_OK && at < back.end;) {
        struct iovec iov[PLAIT_UCT_MAX_IOV];
        size_t length = back.end - at;
        unsigned count = plait_buffer_room(&operation->buffer, at, &length, iov, PLAIT_UCT_MAX_IOV);

        if (count == 0) {
            plait_transfer_fail(operation, plait_buffer_failure(&operation->buffer));
            return;
        }
        status =
            lane->ops->read(lane->uct, &(plait_uct_fetch_t){key_of(operation), at, iov, count}, 1);
        plait_buffer_used(&operation->buffer, status == PLAIT_OK ? length : 0);
        at += length;
    }
    if (status == PLAIT_OK) {
        land(lane, operation, back.start, back.end - back.start);
        return;
    }
    /* Asking the source settles it: if it has withdrawn or died, the record stream says which. */
    if (lane != NULL && status == PLAIT_ERR_UNSUPPORTED) {
        bulk_of(lane)->unreadable = true;
    }
    plait_transfer_pull_all(operation);
}

/* Returns how many bytes it has tried. */
static size_t read_back(plait_operation_t *operation, bool asked_too, size_t most)
{
    plait_range_t back = back_of(operation, asked_too);

    back.start = plait_max(back.start, plait_excess(back.end, most));
    if (!bulk_of(operation)->viewed || !read_by_view(operation, back)) {
        read_by_lane(operation, back);
    }
    return back.end - back.start;
}

/* Reads for an operation and those after it in one call, which costs each about a sixth less. False
 * if they do not lend themselves to that, or if it failed for any of them. */
static bool read_together(plait_operation_t *first, bool asked_too)
{
    plait_session_t *session = first->session;
    const plait_list_t *end = plait_stage_list(session, PLAIT_STAGE_READING);
    plait_lane_t *lane = plait_reading_lane(session);
    plait_uct_fetch_t fetches[PLAIT_UCT_MAX_FETCHES];
    struct iovec rooms[PLAIT_UCT_MAX_FETCHES];
    plait_operation_t *operations[PLAIT_UCT_MAX_FETCHES];
    unsigned count = 0;
    size_t left = STRIDE;

    for (plait_list_t *link = plait_operation_link(first);
         link != end && count < PLAIT_UCT_MAX_FETCHES; link = link->next) {
        plait_operation_t *operation = plait_operation_at(link);
        plait_range_t back = back_of(operation, asked_too);
        size_t length = back.end - back.start;

        if (length == 0 || length > left || bulk_of(operation)->viewed ||
            operation->buffer.layout != PLAIT_LAYOUT_BYTES) {
            break;
        }
        left -= length;
        operations[count] = operation;
        rooms[count] = (struct iovec){operation->buffer.bytes + back.start, length};
        fetches[count] = (plait_uct_fetch_t){key_of(operation), back.start, &rooms[count], 1};
        count++;
    }
    if (count < 2 || lane == NULL || lane->ops->read(lane->uct, fetches, count) != PLAIT_OK) {
        return false;
    }
    for (unsigned i = 0; i < count && session->state != PLAIT_SESSION_ENDED; i++) {
        land(lane, operations[i], fetches[i].offset, rooms[i].iov_len);
    }
    return true;
}

static void read_alone(plait_operation_t *operation, bool asked_too)
{
    if (!read_together(operation, asked_too)) {
        read_back(operation, asked_too, asked_too ? STEP : STRIDE);
    }
}

/* Views need no call to share, but a progress call for each would cost as much as a short copy. */
static void read_unasked(plait_session_t *session, plait_operation_t *operation)
{
    size_t left = STRIDE;

    if (!bulk_of(operation)->viewed) {
        read_alone(operation, false);
        return;
    }
    do {
        left -= read_back(operation, false, left);
    } while (left >= STEP && session->state != PLAIT_SESSION_ENDED &&
             (operation = ask_ahead(session, 0)) != NULL && bulk_of(operation)->viewed);
}

static unsigned take_in(plait_session_t *session, plait_operation_t *oldest, uint64_t now)
{
    plait_reading_t *reading = &plait_bulk_busy(session)->reading;
    unsigned way = plait_contest_way(&turn_of(reading)->way, WAYS);
    uint64_t patience = reading->viewing ? VIEW_PATIENCE_NS : PATIENCE_NS;
    plait_operation_t *unasked = ask_ahead(session, way == ALONE ? 0 : LEAD);

    if (reading->fed > 0 || reading->starved_since == 0) {
        reading->starved_since = now;
    }
    if (unasked != NULL && way != WAITING) {
        if (reading->fed == 0 && reading->starved_round != session->worker->round) {
            plait_records_write(session);
            if (way == ALONE) {
                read_unasked(session, unasked);
            } else {
                read_back(unasked, false, STEP);
            }
        }
        reading->starved_round = session->worker->round;
        return 1;
    }
    if (now - reading->starved_since >= patience) {
        read_alone(oldest, true);
        return 1;
    }
    plait_schedule_again(session, reading->starved_since + patience);
    return 0;
}

/* A turn costs the time in which there was something to take in. A rival's ends once it loses. */
static void keep_time(plait_reading_t *reading, bool idle)
{
    turn_t *turn = turn_of(reading);
    bool is_rival = plait_contest_way(&turn->way, WAYS) != turn->way.leader;

    turn->bytes += reading->fed;
    reading->fed = 0;
    if (!idle && !is_rival && turn->bytes < TURN) {
        return;
    }
    uint64_t now = plait_clock();

    turn->ns += now - reading->timed_to;
    reading->timed_to = idle ? 0 : now;
    reading->idle_since = now;
    bool warming = is_rival && reading->viewing && !turn->warm;
    bool has_lost = is_rival && turn->bytes > 0 &&
                    turn->ns * 1000 / TURN > turn->way.leader_cost * (warming ? 2 : 1);

    if (turn->bytes >= TURN || has_lost) {
        turn->warm = warming && !has_lost;
        if (!turn->warm) {
            plait_contest_score(&turn->way, WAYS, turn->ns * 1000 / turn->bytes);
        }
        turn->ns = turn->bytes = 0;
    }
}

/* A turn for each chunk would cost a tenth of the speed, and the lead lasts for many. */
void plait_reading_fed(plait_operation_t *operation, size_t offset, size_t length)
{
    plait_reading_t *reading = &plait_bulk_busy(operation->session)->reading;

    reading->fed += length;
    if (reading->fed >= LEAD / 4 || offset + length >= last_missing(operation).end) {
        plait_session_wake(operation->session);
    }
}

static uint64_t backlog_of(plait_lane_t *lane, const plait_turn_t *turn)
{
    (void)lane;
    (void)turn;
    return 0;
}

/* One step serves all the transfers, and then the sender gets its chance. */
static size_t move(plait_operation_t *oldest, plait_lane_t *lane, plait_turn_t *turn)
{
    plait_reading_t *reading = &plait_bulk_busy(turn->session)->reading;
    uint64_t now = plait_clock();

    (void)lane;
    turn->budget = 0;
    if (reading->viewing != bulk_of(oldest)->viewed && reading->timed_to != 0) {
        turn_of(reading)->ns += now - reading->timed_to;
        reading->timed_to = now;
    }
    reading->viewing = bulk_of(oldest)->viewed;
    if (reading->viewing && reading->timed_to == 0) {
        turn_of(reading)->ns +=
            plait_min(now - reading->idle_since, bulk_of(oldest)->total / SLOWEST_WRITE);
    }
    reading->timed_to = reading->timed_to != 0 ? reading->timed_to : now;
    return take_in(turn->session, oldest, now);
}

static unsigned end_turn(plait_session_t *session)
{
    plait_reading_t *reading = &plait_bulk_busy(session)->reading;

    if (reading->timed_to != 0) {
        keep_time(reading, plait_stage_is_empty(session, PLAIT_STAGE_READING));
        reading->starved_since = reading->timed_to != 0 ? reading->starved_since : 0;
    }
    return 0;
}

const plait_mover_t plait_reading_mover = {.stage = PLAIT_STAGE_READING,
                                           .lanes = plait_schedule_on_carrier,
                                           .backlog = backlog_of,
                                           .move = move,
                                           .end = end_turn};
