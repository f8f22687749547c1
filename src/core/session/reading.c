/* Taking in a rendezvous from a sender whose buffer can also be read directly.
 *
 * Which way is faster depends on the caches that the two cores share, and on whether the sender is
 * making progress at all, so the sink uses both. It keeps a little of the front of the data asked
 * for, which the sender copies through the lane. Whenever nothing has come that way, it reads from
 * the back itself. */
#include "base/minmax.h"
#include "core/session/transfer.h"

#define LEAD ((size_t)768 << 10)    /* asked for and not landed; topped up from two thirds */
#define STEP ((size_t)128 << 10)    /* of one read: less than the sender needs to fill a ring */
#define PATIENCE_NS (50 * PLAIT_US) /* before what was asked for is read too */

plait_lane_t *plait_reading_lane(const plait_session_t *session)
{
    plait_lane_t *lane = session->records.carrier;

    return lane != NULL && lane->ops->read != NULL && !lane->unreadable ? lane : NULL;
}

static plait_range_t last_missing(const plait_task_t *task)
{
    return task->ranges.items[task->ranges.count - 1];
}

/* Tops up the lead. Returns the oldest task with bytes that were not asked for, or NULL. */
static plait_task_t *ask_ahead(plait_session_t *session)
{
    size_t lead = 0;

    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_READING)) {
        plait_task_t *task = plait_task_at(link);
        size_t end = last_missing(task).end;

        lead += plait_excess(plait_min(task->offset, end), task->ranges.items[0].start);
        if (task->offset < end && lead < LEAD / 3 * 2) {
            size_t length = plait_min(end - task->offset, LEAD - lead);

            plait_transfer_pull_more(task, task->offset, length);
            task->offset += length;
            lead += length;
        }
        if (task->offset < end) {
            return task;
        }
    }
    return NULL;
}

static void read_back(plait_task_t *task, size_t floor)
{
    plait_lane_t *lane = plait_reading_lane(task->session);
    plait_range_t last = last_missing(task);
    size_t offset = plait_max(plait_max(last.start, floor), plait_excess(last.end, STEP));
    plait_status_t status = lane != NULL ? PLAIT_OK : PLAIT_ERR_UNSUPPORTED;

    for (size_t at = offset; status == PLAIT_OK && at < last.end;) {
        struct iovec iov[PLAIT_UCT_MAX_IOV];
        size_t length = last.end - at;
        unsigned count = plait_buffer_room(&task->buffer, at, &length, iov, PLAIT_UCT_MAX_IOV);

        if (count == 0) {
            plait_transfer_fail(task, plait_buffer_failure(&task->buffer));
            return;
        }
        status = lane->ops->read(lane->uct, task->sink.key, at, iov, count);
        plait_buffer_used(&task->buffer, status == PLAIT_OK ? length : 0);
        at += length;
    }
    if (status == PLAIT_OK) {
        lane->counters->bytes_received += last.end - offset;
        plait_transfer_landed(task, offset, last.end - offset);
        return;
    }
    /* Asking the source settles it: if it has withdrawn or died, the record stream says which. */
    if (lane != NULL && status == PLAIT_ERR_UNSUPPORTED) {
        lane->unreadable = true;
    }
    plait_transfer_pull_all(task);
}

unsigned plait_reading_run(plait_session_t *session)
{
    plait_task_t *oldest = plait_task_first(plait_stage_list(session, PLAIT_STAGE_READING));
    bool fed = session->busy->fed;

    session->busy->fed = false;
    if (oldest == NULL) {
        session->busy->starved_since = 0;
        return 0;
    }
    plait_task_t *unasked = ask_ahead(session);
    uint64_t now = plait_clock();

    if (fed || session->busy->starved_since == 0) {
        session->busy->starved_since = now;
    }
    if (unasked != NULL) {
        if (!fed && session->busy->starved_round != session->worker->round) {
            plait_records_write(session);
            read_back(unasked, unasked->offset);
        }
        session->busy->starved_round = session->worker->round;
        return 1;
    }
    if (now - session->busy->starved_since >= PATIENCE_NS) {
        read_back(oldest, 0);
        return 1;
    }
    plait_worker_timer(session->worker, &session->busy->pace,
                       session->busy->starved_since + PATIENCE_NS);
    return 0;
}
