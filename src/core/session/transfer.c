/* Exchanges and bulk transfers. */
#include "core/session/transfer.h"
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/memory/region.h"
#include "core/message/message.h"

#define MAX_PULL_RANGES (PLAIT_FRAGMENT / sizeof(plait_wire_extent_t))
#define READ_STEP ((size_t)1 << 20)
#define READ_STEPS 4 /* in one progress call */
#define COST_SAMPLE_BYTES ((size_t)8 << 10)
#define RETRY_OTHER_WAY 64 /* one transfer in so many keeps the slower way's cost up to date */
#define BULKY_BYTES ((size_t)64 << 10)

void plait_exchange_answer(plait_session_t *session, uint64_t id, plait_status_t status,
                           unsigned flags)
{
    if (id > 1 || status != PLAIT_OK) {
        plait_record_send(session, PLAIT_RECORD_DONE, flags, (unsigned)-status, id ^ 1);
    }
}

static void fail(plait_task_t *task, plait_status_t status, plait_status_t answer)
{
    plait_exchange_answer(task->session, task->id, answer, 0);
    plait_task_finish(task, status, PLAIT_EFFECT_MAYBE);
}

bool plait_transfer_pin(plait_task_t *task)
{
    if (task->kind != PLAIT_TASK_SERVE ||
        plait_region_pin(task->worker->context, task->access.key) != NULL) {
        return true;
    }
    fail(task, PLAIT_ERR_ACCESS, PLAIT_ERR_ACCESS);
    return false;
}

void plait_transfer_unpin(plait_task_t *task)
{
    if (task->kind == PLAIT_TASK_SERVE) {
        plait_region_unpin(task->worker->context);
    }
}

static void note_bulk(plait_session_t *session, size_t total)
{
    if (!session->bulky && total > BULKY_BYTES) {
        session->bulky = true;
        plait_supervise_soon(session);
    }
}

/* ---- The sink ---- */

/* With more gaps than a record holds, the last range covers all the rest. */
static void pull(plait_task_t *task)
{
    const plait_ranges_t *missing = &task->ranges;
    size_t count = plait_min(missing->count, MAX_PULL_RANGES);
    size_t length = sizeof(plait_wire_word_t) + count * sizeof(plait_wire_extent_t);
    uint8_t *body = plait_record_begin(task->session, length);

    if (body == NULL) {
        return;
    }
    plait_wire_extent_t *extents = (plait_wire_extent_t *)(body + sizeof(plait_wire_word_t));

    ((plait_wire_word_t *)body)->value = task->id ^ 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t end = missing->items[i + 1 < count ? i : missing->count - 1].end;

        extents[i] = (plait_wire_extent_t){missing->items[i].start, end - missing->items[i].start};
    }
    plait_record_end(task->session, body, length, PLAIT_RECORD_PULL, 0, 0);
    plait_records_dispatch(task->session);
}

/* The source is released before this side's own completion, which may be its last act. */
static void complete(plait_task_t *task)
{
    plait_exchange_answer(task->session, task->id, PLAIT_OK,
                          task->stage == PLAIT_STAGE_READING ? PLAIT_DONE_READ : 0);
    if (task->kind != PLAIT_TASK_RECV) {
        plait_access_succeed(task);
        return;
    }
    if ((task->flags & PLAIT_TASK_BOUNCED) != 0) {
        task->buffer.layout = PLAIT_LAYOUT_CODEC;
        task->buffer.codec = task->sink.codec;
        task->buffer.state = task->sink.state;
        task->result = (int16_t)plait_buffer_write(&task->buffer, 0, task->owned, task->total);
    }
    plait_receive_finish(task, task->sink.length);
}

void plait_transfer_sink(plait_task_t *task, size_t total, bool ask)
{
    task->total = total;
    plait_ranges_append(&task->ranges, 0, total);
    plait_task_list(task);
    plait_task_move(task, PLAIT_STAGE_SINKING);
    note_bulk(task->session, total);
    if (total == 0) {
        complete(task);
    } else if (ask) {
        pull(task);
    }
}

static plait_lane_t *reader_of(const plait_session_t *session)
{
    plait_lane_t *lane = session->records.carrier;

    return lane != NULL && lane->ops->read != NULL && !lane->unreadable ? lane : NULL;
}

/* Which is faster depends on the caches that the two cores share, and that changes as the processes
 * move. A ring also costs the sender a copy, so it must win by a margin. */
static bool prefers_reading(plait_copy_costs_t *costs)
{
    bool reading = 4 * costs->read_ns <= 5 * costs->ring_ns;

    return ++costs->transfers % RETRY_OTHER_WAY == 0 ? !reading : reading;
}

void plait_transfer_note_cost(uint64_t *cost_ns, uint64_t began, size_t length)
{
    if (length >= COST_SAMPLE_BYTES) {
        uint64_t sample = ((plait_clock() - began + 1) << 20) / length;

        /* A sample that was preempted must not count for much. */
        *cost_ns = *cost_ns == 0 ? sample : (3 * *cost_ns + plait_min(sample, 2 * *cost_ns)) / 4;
    }
}

/* A codec gets a message that was not packed in one piece. */
static bool bounce(plait_task_t *task, size_t total)
{
    task->owned = malloc(total);
    task->flags |= PLAIT_TASK_BOUNCED;
    task->sink.codec = task->buffer.codec;
    task->sink.state = task->buffer.state;
    task->buffer.layout = PLAIT_LAYOUT_BYTES;
    task->buffer.state = task->owned;
    return task->owned != NULL;
}

void plait_transfer_receive(plait_task_t *task, size_t length, bool packed, const uint8_t *key)
{
    plait_session_t *session = task->session;
    size_t total = plait_min(length, task->buffer.length);
    bool reading = key != NULL && !packed && total > 0 && reader_of(session) != NULL &&
                   prefers_reading(&task->worker->copy_costs);

    task->sink.length = length;
    task->flags |= packed ? PLAIT_TASK_PACKED : 0;
    if (task->buffer.layout == PLAIT_LAYOUT_CODEC && !packed && total > 0 && !bounce(task, total)) {
        fail(task, PLAIT_ERR_NO_MEMORY, PLAIT_ERR_WITHDRAWN);
        return;
    }
    plait_transfer_sink(task, total, !reading);
    if (reading) {
        memcpy(task->sink.key, key, sizeof task->sink.key);
        plait_task_move(task, PLAIT_STAGE_READING);
        plait_session_wake(session);
    }
}

void plait_transfer_landed(plait_task_t *task, size_t offset, size_t length)
{
    if (!plait_ranges_remove(&task->ranges, offset, offset + length)) {
        fail(task, PLAIT_ERR_NO_MEMORY, PLAIT_ERR_NO_MEMORY);
    } else if (task->ranges.count == 0) {
        complete(task);
    }
}

static void read_step(plait_task_t *task)
{
    plait_lane_t *lane = reader_of(task->session);
    struct iovec iov[PLAIT_UCT_MAX_IOV];
    size_t offset = task->ranges.items[0].start;
    size_t length = plait_min(task->total - offset, READ_STEP);
    unsigned count = plait_buffer_slice(&task->buffer, offset, &length, iov, PLAIT_UCT_MAX_IOV);
    uint64_t began = plait_clock();
    plait_status_t status = lane != NULL
                                ? lane->ops->read(lane->uct, task->sink.key, offset, iov, count)
                                : PLAIT_ERR_UNSUPPORTED;

    if (status == PLAIT_OK) {
        plait_transfer_note_cost(&task->worker->copy_costs.read_ns, began, length);
        lane->counters->bytes_received += length;
        plait_transfer_landed(task, offset, length);
        return;
    }
    /* Asking the source settles it: if it has withdrawn or died, the record stream says which. */
    if (lane != NULL && status == PLAIT_ERR_UNSUPPORTED) {
        lane->unreadable = true;
    }
    plait_task_move(task, PLAIT_STAGE_SINKING);
    pull(task);
}

bool plait_transfer_on_data(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    plait_task_t *task = id != NULL ? plait_task_find(session, id->value) : NULL;

    (void)frame;
    if (task == NULL) {
        return id != NULL;
    }
    if ((task->flags & PLAIT_TASK_PACKED) == 0) {
        return false;
    }
    if (task->result == PLAIT_OK) {
        task->result =
            (int16_t)plait_buffer_write(&task->buffer, task->offset, body.data, body.length);
    }
    task->offset += body.length;
    if (task->offset >= task->total) {
        complete(task);
    }
    return true;
}

void plait_transfers_resume(plait_session_t *session)
{
    plait_list_for_each (link, &session->tasks[PLAIT_STAGE_SINKING]) {
        if ((plait_task_at(link)->flags & PLAIT_TASK_PACKED) == 0) {
            pull(plait_task_at(link));
        }
    }
}

/* ---- The source ---- */

static void start_sourcing(plait_task_t *task)
{
    plait_stage_t stage =
        task->buffer.layout == PLAIT_LAYOUT_CODEC ? PLAIT_STAGE_PACKING : PLAIT_STAGE_SOURCING;

    if (task->stage != stage) {
        plait_task_move(task, stage);
    }
    plait_session_wake(task->session);
}

void plait_transfer_source(plait_task_t *task, bool push)
{
    task->total = task->buffer.length;
    task->flags |= PLAIT_TASK_SOURCE;
    plait_task_list(task);
    plait_task_move(task, PLAIT_STAGE_AWAITING);
    note_bulk(task->session, task->total);
    if (push && task->total > 0) {
        plait_ranges_append(&task->ranges, 0, task->total);
        start_sourcing(task);
    }
}

bool plait_transfer_on_pull(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    plait_task_t *task = id != NULL ? plait_task_find(session, id->value) : NULL;
    uint64_t end = 0;

    (void)frame;
    if (task == NULL) {
        return id != NULL;
    }
    if ((task->flags & PLAIT_TASK_SOURCE) == 0 || task->offset > 0) {
        return false;
    }
    plait_ranges_clear(&task->ranges);
    for (const plait_wire_extent_t *next; (next = plait_bytes_take(&body, sizeof *next)) != NULL;) {
        plait_wire_extent_t extent = *next;

        if (extent.start < end || extent.length > plait_excess(task->total, extent.start)) {
            return false;
        }
        end = extent.start + extent.length;
        if (!plait_ranges_append(&task->ranges, extent.start, end)) {
            plait_session_out_of_memory(session);
            return true;
        }
    }
    start_sourcing(task);
    return task->ranges.count > 0;
}

void plait_transfer_taken(plait_task_t *task, size_t length)
{
    uint64_t start = task->ranges.items[0].start;

    plait_ranges_remove(&task->ranges, start, start + length);
    if (task->ranges.count == 0) {
        plait_task_move(task, PLAIT_STAGE_AWAITING);
    }
}

/* The codec always gets full room, since a sink that truncates may stop inside an element. */
static bool pack_step(plait_task_t *task)
{
    size_t room = plait_min(task->total - task->offset, PLAIT_FRAGMENT);
    uint8_t *body = plait_record_begin(task->session, sizeof(plait_wire_word_t) + room);

    if (body == NULL) {
        return false;
    }
    size_t packed =
        plait_buffer_read(&task->buffer, task->offset, body + sizeof(plait_wire_word_t), room);

    if (packed == 0) {
        fail(task, PLAIT_ERR_INVALID, PLAIT_ERR_WITHDRAWN);
        return true;
    }
    ((plait_wire_word_t *)body)->value = task->id ^ 1;
    plait_record_end(task->session, body, sizeof(plait_wire_word_t) + packed, PLAIT_RECORD_DATA, 0,
                     0);
    task->offset += packed;
    if (task->offset >= task->ranges.items[0].end) {
        plait_task_move(task, PLAIT_STAGE_AWAITING);
    }
    return true;
}

unsigned plait_transfers_run(plait_session_t *session)
{
    unsigned work = 0;
    plait_task_t *task;

    for (; work < READ_STEPS &&
           (task = plait_task_first(&session->tasks[PLAIT_STAGE_READING])) != NULL;
         work++) {
        read_step(task);
    }
    while ((task = plait_task_first(&session->tasks[PLAIT_STAGE_PACKING])) != NULL &&
           plait_records_have_room(&session->records) && pack_step(task)) {
        work++;
    }
    return work;
}

/* ---- The end of an exchange ---- */

static bool succeed(plait_task_t *task, plait_bytes_t result)
{
    if (task->stage == PLAIT_STAGE_SINKING || task->stage == PLAIT_STAGE_READING) {
        return false;
    }
    if (task->kind == PLAIT_TASK_GET || task->kind == PLAIT_TASK_ATOMIC) {
        if (result.length < task->buffer.length) {
            return false;
        }
        plait_buffer_write(&task->buffer, 0, result.data, task->buffer.length);
    }
    plait_access_succeed(task);
    return true;
}

bool plait_exchange_on_done(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *word = plait_bytes_take(&body, sizeof *word);
    plait_status_t status = -(int)frame->aux;

    if (word == NULL || status < PLAIT_ERR_LINK_DOWN) {
        return false;
    }
    uint64_t id = word->value;

    if (id == 0) {
        session->fault = session->fault != PLAIT_OK ? session->fault : status;
        return true;
    }
    plait_task_t *task = plait_task_find(session, id);

    if (task == NULL) {
        plait_letter_t *letter = plait_letter_find(session, id);

        if (letter != NULL) {
            plait_letter_withdraw(letter, PLAIT_ERR_WITHDRAWN);
        }
        return true;
    }
    if (status == PLAIT_OK) {
        if ((frame->flags & PLAIT_DONE_READ) != 0 && session->records.carrier != NULL) {
            session->records.carrier->counters->bytes_sent += task->total;
        }
        return succeed(task, body);
    }
    plait_task_finish(task, status,
                      (frame->flags & PLAIT_DONE_UNTOUCHED) != 0 ? PLAIT_EFFECT_NONE
                                                                 : PLAIT_EFFECT_MAYBE);
    return true;
}
