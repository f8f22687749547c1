/* Tag matching.
 *
 * Most traffic matches the oldest entry. Only when that fails do the entries go into a hash table,
 * each at most once, so the cost of an exact tag does not grow with the queues. */
#include "core/message/message.h"

#define EXACT_BITS 56

static bool matches(uint64_t tag, uint64_t wanted, uint64_t mask)
{
    return ((tag ^ wanted) & mask) == 0;
}

/* Whether receives with this mask go through the tables. MPI libraries leave a few bits out of even
 * their exact masks, so while the tables are empty they take on any mask that is nearly full. */
static bool is_exact(plait_worker_t *worker, uint64_t mask)
{
    if (worker->posted_by_tag.keys + worker->unmatched_by_tag.keys == 0 &&
        __builtin_popcountll(mask) >= EXACT_BITS) {
        worker->key_mask = mask;
    }
    return mask == worker->key_mask;
}

/* ---- Posted receives ---- */

static plait_task_t *task_of(plait_entry_t *entry)
{
    return plait_container_of(entry, plait_task_t, entry);
}

static void post(plait_worker_t *worker, plait_task_t *task, uint64_t tag, uint64_t mask)
{
    task->stage = PLAIT_STAGE_POSTED;
    task->entry.key = tag;
    task->posted.mask = mask;
    task->posted.order = 0;
    plait_list_append(&worker->posted, &task->call.link);
}

static void index_receives(plait_worker_t *worker)
{
    plait_list_t *link = worker->posted.prev;

    while (link != &worker->posted && plait_task_at(link)->posted.order == 0) {
        link = link->prev;
    }
    for (link = link->next; link != &worker->posted; link = link->next) {
        plait_task_t *task = plait_task_at(link);

        task->flags &= ~(uint32_t)PLAIT_TASK_PLAIN;
        task->posted.order = ++worker->posted_count;
        task->posted.exact = is_exact(worker, task->posted.mask);
        if (task->posted.exact) {
            plait_multimap_insert(&worker->posted_by_tag, &task->entry,
                                  task->entry.key & worker->key_mask);
        } else {
            plait_list_append(&worker->posted_wild, &task->entry.same);
        }
    }
}

PLAIT_HOT void plait_match_unpost(plait_task_t *task)
{
    if (task->posted.order != 0 && task->posted.exact) {
        plait_multimap_remove(&task->worker->posted_by_tag, &task->entry);
    } else if (task->posted.order != 0) {
        plait_list_remove(&task->entry.same);
    }
    plait_list_remove(&task->call.link);
    task->stage = PLAIT_STAGE_LOOSE;
}

static PLAIT_APART plait_task_t *search_receives(plait_worker_t *worker, uint64_t tag)
{
    index_receives(worker);
    plait_entry_t *entry = plait_multimap_find(&worker->posted_by_tag, tag & worker->key_mask);
    plait_task_t *exact = entry != NULL ? task_of(entry) : NULL;

    plait_list_for_each (link, &worker->posted_wild) {
        plait_task_t *task = task_of(plait_container_of(link, plait_entry_t, same));

        if (exact != NULL && exact->posted.order < task->posted.order) {
            break;
        }
        if (matches(tag, task->entry.key, task->posted.mask)) {
            return task;
        }
    }
    return exact;
}

PLAIT_HOT plait_task_t *plait_match_take_receive(plait_worker_t *worker, uint64_t tag)
{
    plait_task_t *task = plait_task_first(&worker->posted);

    if (task != NULL && !matches(tag, task->entry.key, task->posted.mask)) {
        task = search_receives(worker, tag);
    }
    if (task != NULL) {
        plait_match_unpost(task);
    }
    return task;
}

/* ---- Unmatched messages ---- */

PLAIT_HOT void plait_match_add_letter(plait_worker_t *worker, plait_letter_t *letter)
{
    letter->place = PLAIT_LETTER_UNMATCHED;
    letter->indexed = false;
    plait_list_append(&worker->unmatched, &letter->call.link);
}

PLAIT_HOT void plait_match_remove_letter(plait_worker_t *worker, plait_letter_t *letter)
{
    letter->place = PLAIT_LETTER_LOOSE;
    if (letter->indexed) {
        plait_multimap_remove(&worker->unmatched_by_tag, &letter->by_tag);
    }
    plait_list_remove(&letter->call.link);
}

static PLAIT_APART plait_letter_t *look_up_letter(plait_worker_t *worker, uint64_t tag)
{
    plait_list_t *link = worker->unmatched.prev;

    while (link != &worker->unmatched && !plait_letter_at(link)->indexed) {
        link = link->prev;
    }
    for (link = link->next; link != &worker->unmatched; link = link->next) {
        plait_letter_t *letter = plait_letter_at(link);

        letter->indexed = true;
        plait_multimap_insert(&worker->unmatched_by_tag, &letter->by_tag,
                              letter->message.tag & worker->key_mask);
    }
    plait_entry_t *entry = plait_multimap_find(&worker->unmatched_by_tag, tag & worker->key_mask);

    return entry != NULL ? plait_container_of(entry, plait_letter_t, by_tag) : NULL;
}

static PLAIT_HOT plait_letter_t *find_letter(plait_worker_t *worker, uint64_t tag, uint64_t mask)
{
    plait_list_for_each (link, &worker->unmatched) {
        if (matches(plait_letter_at(link)->message.tag, tag, mask)) {
            return plait_letter_at(link);
        }
        if (link == worker->unmatched.next && is_exact(worker, mask)) {
            return look_up_letter(worker, tag);
        }
    }
    return NULL;
}

/* ---- The application's calls ---- */

PLAIT_HOT plait_task_t *plait_receive_begin(plait_worker_t *worker, void *data, size_t length,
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

static PLAIT_APART plait_status_t receive(plait_worker_t *worker, void *data, size_t length,
                                          uint64_t tag, uint64_t mask,
                                          const plait_op_params_t *params, plait_op_t *op)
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
            task->flags |= task->buffer.layout == PLAIT_LAYOUT_BYTES && params->timeout_ns == 0
                               ? PLAIT_TASK_PLAIN
                               : 0;
            post(worker, task, tag, mask);
        }
        status = plait_task_posted(task, params);
    }
    plait_worker_leave(worker);
    return status;
}

/* A plain receive that nothing can match yet is posted without a single call. */
plait_status_t plait_tag_recv(plait_worker_t *worker, void *data, size_t length, uint64_t tag,
                              uint64_t mask, const plait_op_params_t *params, plait_op_t *op)
{
    params = params != NULL ? params : plait_op_params(NULL, NULL);
    if (plait_unlikely(!plait_post_is_plain(worker, data, params)) || plait_unlikely(op == NULL) ||
        plait_unlikely(worker->closing) || plait_unlikely(!plait_list_empty(&worker->unmatched)) ||
        plait_unlikely(params->timeout_ns != 0)) {
        return receive(worker, data, length, tag, mask, params, op);
    }
    plait_task_t *task = plait_task_begin(worker, PLAIT_TASK_RECV, params, op);

    task->flags = (task->flags & ~(uint32_t)PLAIT_TASK_POSTING) | PLAIT_TASK_PLAIN;
    task->buffer.layout = PLAIT_LAYOUT_BYTES;
    task->buffer.length = length;
    task->buffer.bytes = data;
    task->buffer.gpu = NULL;
    post(worker, task, tag, mask);
    return PLAIT_PENDING;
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
