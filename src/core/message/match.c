/* Tag matching. Exact tags go through hash tables, so their cost does not grow with the queues. */
#include "core/message/message.h"

static bool matches(uint64_t tag, uint64_t wanted, uint64_t mask)
{
    return ((tag ^ wanted) & mask) == 0;
}

void plait_match_unpost(plait_task_t *task)
{
    if (task->posted.mask == PLAIT_TAG_EXACT) {
        plait_multimap_remove(&task->worker->posted, &task->entry);
    }
    plait_list_remove(&task->call.link);
    task->stage = PLAIT_STAGE_LOOSE;
}

plait_task_t *plait_match_take_receive(plait_worker_t *worker, uint64_t tag)
{
    plait_entry_t *entry =
        worker->posted.keys > 0 ? plait_multimap_find(&worker->posted, tag) : NULL;
    plait_task_t *found = entry != NULL ? plait_container_of(entry, plait_task_t, entry) : NULL;

    plait_list_for_each (link, &worker->posted_wild) {
        plait_task_t *task = plait_task_at(link);

        if (found != NULL && found->posted.order < task->posted.order) {
            break;
        }
        if (matches(tag, task->entry.key, task->posted.mask)) {
            found = task;
            break;
        }
    }
    if (found != NULL) {
        plait_match_unpost(found);
    }
    return found;
}

void plait_match_add_letter(plait_worker_t *worker, plait_letter_t *letter)
{
    letter->place = PLAIT_LETTER_UNMATCHED;
    plait_multimap_insert(&worker->unmatched_by_tag, &letter->by_tag, letter->message.tag);
    plait_list_append(&worker->unmatched, &letter->call.link);
}

void plait_match_remove_letter(plait_worker_t *worker, plait_letter_t *letter)
{
    letter->place = PLAIT_LETTER_LOOSE;
    plait_multimap_remove(&worker->unmatched_by_tag, &letter->by_tag);
    plait_list_remove(&letter->call.link);
}

static plait_letter_t *find_letter(plait_worker_t *worker, uint64_t tag, uint64_t mask)
{
    if (mask == PLAIT_TAG_EXACT && !plait_list_empty(&worker->unmatched)) {
        plait_entry_t *entry = plait_multimap_find(&worker->unmatched_by_tag, tag);

        return entry != NULL ? plait_container_of(entry, plait_letter_t, by_tag) : NULL;
    }
    plait_list_for_each (link, &worker->unmatched) {
        if (matches(plait_letter_at(link)->message.tag, tag, mask)) {
            return plait_letter_at(link);
        }
    }
    return NULL;
}

static void post(plait_worker_t *worker, plait_task_t *task, uint64_t tag, uint64_t mask)
{
    task->stage = PLAIT_STAGE_POSTED;
    task->posted.mask = mask;
    task->posted.order = worker->posted_count++;
    if (mask == PLAIT_TAG_EXACT) {
        plait_multimap_insert(&worker->posted, &task->entry, tag);
        plait_list_append(&worker->posted_exact, &task->call.link);
    } else {
        task->entry.key = tag;
        plait_list_append(&worker->posted_wild, &task->call.link);
    }
}

plait_task_t *plait_receive_begin(plait_worker_t *worker, void *data, size_t length,
                                  const plait_op_params_t *params, plait_op_t *op,
                                  plait_status_t *status)
{
    if (params == NULL) {
        *status = PLAIT_ERR_INVALID;
    } else if (op == NULL) {
        *status = plait_fail(PLAIT_ERR_INVALID, "a receive needs an operation");
    } else if (worker->closing) {
        *status = plait_fail(PLAIT_ERR_CANCELED, "the worker is being destroyed");
    } else {
        *status = plait_buffer_init(&((plait_task_t *)op)->buffer, data, length, params);
    }
    if (*status != PLAIT_OK) {
        plait_op_end(op, params, *status, 0);
        return NULL;
    }
    return plait_task_begin(worker, PLAIT_TASK_RECV, params, op);
}

plait_status_t plait_tag_recv(plait_worker_t *worker, void *data, size_t length, uint64_t tag,
                              uint64_t mask, const plait_op_params_t *params, plait_op_t *op)
{
    plait_op_params_t storage;
    plait_status_t status;

    params = plait_op_params(params, &storage);
    plait_worker_enter(worker);
    plait_task_t *task = plait_receive_begin(worker, data, length, params, op, &status);

    if (task != NULL) {
        plait_letter_t *letter = find_letter(worker, tag, mask);

        if (letter != NULL) {
            plait_letter_receive(letter, task);
        } else {
            post(worker, task, tag, mask);
        }
        status = plait_task_posted(task, params);
    }
    plait_worker_leave(worker);
    return status;
}

bool plait_tag_probe(plait_worker_t *worker, uint64_t tag, uint64_t mask, uint64_t *found_tag,
                     size_t *length)
{
    plait_worker_enter(worker);
    const plait_letter_t *letter = find_letter(worker, tag, mask);

    if (letter != NULL && found_tag != NULL) {
        *found_tag = letter->message.tag;
    }
    if (letter != NULL && length != NULL) {
        *length = letter->message.length;
    }
    plait_worker_leave(worker);
    return letter != NULL;
}

plait_message_t *plait_tag_claim(plait_worker_t *worker, uint64_t tag, uint64_t mask)
{
    plait_worker_enter(worker);
    plait_letter_t *letter = find_letter(worker, tag, mask);

    if (letter != NULL) {
        plait_match_remove_letter(worker, letter);
        plait_letter_hold(letter);
    }
    plait_worker_leave(worker);
    return letter != NULL ? &letter->message : NULL;
}
