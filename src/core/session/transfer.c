/* Exchanges and bulk transfers. */
#include "core/session/transfer.h"
#include "base/minmax.h"
#include "core/connect/connect.h"
#include "core/gpu/gpu.h"
#include "core/memory/region.h"
#include "core/message/message.h"
#include "core/rdma/native.h"

#define MAX_PULL_RANGES (PLAIT_FRAGMENT / sizeof(plait_wire_extent_t))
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

void plait_transfer_fail(plait_task_t *task, plait_status_t status)
{
    if (task->kind == PLAIT_TASK_SERVE) {
        fail(task, status, status);
    } else {
        plait_task_abort(task, status);
    }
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

static void begin_transfer(plait_task_t *task, size_t total, plait_stage_t stage)
{
    plait_session_t *session = task->session;

    task->total = total;
    task->lanes = 0;
    plait_task_list(task);
    plait_task_move(task, stage);
    if (!session->bulky && total > BULKY_BYTES) {
        session->bulky = true;
        plait_supervise_soon(session);
    }
}

/* ---- The sink ---- */

static void send_pull(plait_task_t *task, const plait_range_t *ranges, size_t range_count,
                      unsigned flags)
{
    size_t count = plait_min(range_count, MAX_PULL_RANGES);
    size_t words = (flags & PLAIT_PULL_WISH) != 0 ? 2 : 1;
    size_t length = words * sizeof(plait_wire_word_t) + count * sizeof(plait_wire_extent_t);
    uint8_t *body = plait_record_begin(task->session, length);

    if (body == NULL) {
        return;
    }
    plait_wire_word_t *head = (plait_wire_word_t *)body;
    plait_wire_extent_t *extents = (plait_wire_extent_t *)(head + words);

    head[words - 1].value = task->lanes;
    head[0].value = task->id ^ 1;
    /* With more gaps than a record holds, the last extent covers all the rest. */
    for (size_t i = 0; i < count; i++) {
        uint64_t end = ranges[i + 1 < count ? i : range_count - 1].end;

        extents[i] = (plait_wire_extent_t){ranges[i].start, end - ranges[i].start};
    }
    plait_record_end(task->session, body, length, PLAIT_RECORD_PULL, flags, 0);
    plait_records_dispatch(task->session);
}

void plait_transfer_pull_all(plait_task_t *task)
{
    plait_wish_t wish = plait_steer_wish(task);

    if (task->stage != PLAIT_STAGE_SINKING) {
        plait_task_move(task, PLAIT_STAGE_SINKING);
    }
    task->lanes = wish.lanes;
    send_pull(task, task->ranges.items, task->ranges.count,
              (wish.lanes != 0 ? PLAIT_PULL_WISH : 0U) | (wish.strong ? PLAIT_PULL_STRONG : 0U) |
                  ((task->flags & PLAIT_TASK_COPIED) != 0 ? PLAIT_PULL_COPY : 0U));
}

void plait_transfer_pull_more(plait_task_t *task, size_t offset, size_t length)
{
    send_pull(task, &(plait_range_t){offset, offset + length}, 1, PLAIT_PULL_MORE);
}

/* A GPU must show the data before anyone is told of it. On false the task has ended. */
static bool settle(plait_task_t *task)
{
    if (!plait_transfer_pin(task)) {
        return false;
    }
    plait_status_t status = plait_buffer_settle(&task->buffer, true);

    if (status == PLAIT_OK && (task->flags & PLAIT_TASK_NATIVE) != 0) {
        status = plait_gpu_flush(&task->buffer);
    }
    plait_transfer_unpin(task);
    if (status != PLAIT_OK) {
        plait_transfer_fail(task, status);
    }
    return status == PLAIT_OK;
}

/* The source is released before this side's own completion, which may be its last act. */
static void complete(plait_task_t *task)
{
    if (task->buffer.gpu != NULL && !settle(task)) {
        return;
    }
    if (!plait_native_is_unasked(task)) {
        plait_native_report(task->session);
        plait_exchange_answer(task->session, task->id, PLAIT_OK,
                              task->stage == PLAIT_STAGE_READING ? PLAIT_DONE_READ : 0);
    }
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
    plait_ranges_append(&task->ranges, 0, total);
    begin_transfer(task, total, PLAIT_STAGE_SINKING);
    if (total == 0) {
        complete(task);
    } else if (ask) {
        plait_transfer_pull_all(task);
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
    bool reading = key != NULL && !packed && total > 0 && plait_reading_lane(session) != NULL;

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

bool plait_transfer_landed(plait_task_t *task, size_t offset, size_t length)
{
    if (!plait_ranges_remove(&task->ranges, offset, offset + length)) {
        fail(task, PLAIT_ERR_NO_MEMORY, PLAIT_ERR_NO_MEMORY);
        return false;
    }
    if (task->ranges.count == 0) {
        complete(task);
        return false;
    }
    return true;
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
    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_SINKING)) {
        if ((plait_task_at(link)->flags & PLAIT_TASK_PACKED) == 0) {
            plait_transfer_pull_all(plait_task_at(link));
        }
    }
    plait_list_for_each (link, plait_stage_list(session, PLAIT_STAGE_READING)) {
        plait_transfer_pull_all(plait_task_at(link));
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

/* The sink wants `ranges`, and gets either them or leave to read them. */
static void supply(plait_task_t *task, plait_wish_t theirs)
{
    task->lanes = plait_steer_agree(task, theirs);
    if (plait_native_expose(task)) {
        plait_task_move(task, PLAIT_STAGE_AWAITING);
    } else {
        start_sourcing(task);
    }
}

void plait_transfer_source(plait_task_t *task, bool push)
{
    task->flags |= PLAIT_TASK_SOURCE;
    begin_transfer(task, task->buffer.length, PLAIT_STAGE_AWAITING);
    if (push && task->total > 0) {
        plait_ranges_append(&task->ranges, 0, task->total);
        supply(task, (plait_wish_t){0});
    }
}

bool plait_transfer_on_pull(plait_session_t *session, const plait_frame_t *frame,
                            plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    plait_task_t *task = id != NULL ? plait_task_find(session, id->value) : NULL;

    if (task == NULL) {
        return id != NULL;
    }
    const plait_wire_word_t *wish =
        (frame->flags & PLAIT_PULL_WISH) != 0 ? plait_bytes_take(&body, sizeof *wish) : NULL;

    if ((task->flags & PLAIT_TASK_SOURCE) == 0 || task->offset > 0) {
        return false;
    }
    task->flags |=
        (frame->flags & (PLAIT_PULL_COPY | PLAIT_PULL_MORE)) != 0 ? PLAIT_TASK_COPIED : 0;
    if ((frame->flags & PLAIT_PULL_MORE) == 0) {
        plait_ranges_clear(&task->ranges);
    }
    uint64_t end = task->ranges.count > 0 ? task->ranges.items[task->ranges.count - 1].end : 0;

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
    if (task->ranges.count == 0) {
        return false;
    }
    supply(task, wish != NULL ? (plait_wish_t){wish->value, (frame->flags & PLAIT_PULL_STRONG) != 0}
                              : (plait_wish_t){0});
    return true;
}

void plait_transfer_taken(plait_task_t *task, size_t length)
{
    uint64_t start = task->ranges.items[0].start;

    plait_ranges_remove(&task->ranges, start, start + length);
    if (task->kind <= PLAIT_TASK_AM_SEND) {
        task->send.chunked += length;
    }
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
    unsigned work = plait_reading_run(session);
    plait_task_t *task;

    if (session->native != 0 || !plait_list_empty(plait_stage_list(session, PLAIT_STAGE_MOVING))) {
        work += plait_work_run(session);
    }
    while ((task = plait_task_first(plait_stage_list(session, PLAIT_STAGE_PACKING))) != NULL &&
           plait_records_have_room(&session->records) && pack_step(task)) {
        work++;
    }
    return work;
}

/* ---- The end of an exchange ---- */

static bool succeed(plait_task_t *task, plait_bytes_t result)
{
    if (plait_transfer_is_sink(task)) {
        return false;
    }
    if (task->kind == PLAIT_TASK_GET || task->kind == PLAIT_TASK_ATOMIC) {
        if (result.length < task->buffer.length) {
            return false;
        }
        if (plait_buffer_write(&task->buffer, 0, result.data, task->buffer.length) != PLAIT_OK) {
            plait_task_finish(task, plait_buffer_failure(&task->buffer), PLAIT_EFFECT_MAYBE);
            return true;
        }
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
    plait_native_returned(task);
    if (status == PLAIT_OK) {
        if ((frame->flags & PLAIT_DONE_READ) != 0 && task->kind <= PLAIT_TASK_AM_SEND &&
            session->records.carrier != NULL) {
            session->records.carrier->counters->bytes_sent +=
                plait_excess(task->total, task->send.chunked);
        }
        return succeed(task, body);
    }
    bool untouched =
        (frame->flags & PLAIT_DONE_UNTOUCHED) != 0 && (task->flags & PLAIT_TASK_TOUCHED) == 0;

    plait_task_finish(task, status, untouched ? PLAIT_EFFECT_NONE : PLAIT_EFFECT_MAYBE);
    return true;
}
