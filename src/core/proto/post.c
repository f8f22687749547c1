/* Posting accesses: straight into mapped memory, as a record at once, or queued. */
#include "core/proto/mapped.h"
#include <inttypes.h>

static unsigned right_for(plait_access_kind_t kind)
{
    return kind == PLAIT_PUT   ? PLAIT_ACCESS_WRITE
           : kind == PLAIT_GET ? PLAIT_ACCESS_READ
                               : PLAIT_ACCESS_ATOMIC;
}

static plait_status_t check_bounds(const plait_post_t *post, uint64_t remote, size_t length)
{
    const plait_wire_region_t *region = &post->rkey->facts;

    if (length == 0 || plait_region_allows(region, right_for(post->kind), remote, length)) {
        return PLAIT_OK;
    }
    if ((region->access & right_for(post->kind)) == 0) {
        return plait_fail(PLAIT_ERR_ACCESS, "the region was mapped without the right to do that");
    }
    return plait_fail(PLAIT_ERR_ACCESS,
                      "%zu bytes at %#" PRIx64 " are outside the region of %" PRIu64
                      " bytes at %#" PRIx64,
                      length, remote, region->length, region->address);
}

static plait_status_t check_blocks(plait_post_t *post)
{
    if (post->block_count > PLAIT_MAX_BLOCKS) {
        return plait_fail(PLAIT_ERR_LIMIT, "a list of %zu blocks is over the limit of %d",
                          post->block_count, PLAIT_MAX_BLOCKS);
    }
    for (size_t i = 0; i < post->block_count; i++) {
        plait_status_t status = check_bounds(post, post->blocks[i].remote, post->blocks[i].length);

        if (status != PLAIT_OK) {
            return status;
        }
    }
    return plait_buffer_init_blocks(&post->buffer, post->blocks, post->block_count,
                                    post->params->memory_type);
}

static plait_status_t check(plait_post_t *post)
{
    const plait_op_params_t *params = post->params;
    plait_status_t status;

    if (post->rkey == NULL || post->buffer.layout == PLAIT_LAYOUT_CODEC) {
        return plait_fail(PLAIT_ERR_INVALID,
                          "a put, get or atomic needs a key, and takes no codec");
    }
    status = plait_rkey_check(post->ep, &post->rkey->facts);
    if (status == PLAIT_OK && (params->flags & PLAIT_OP_NOTIFY) != 0) {
        status = plait_header_check(params->notice, params->notice_length, PLAIT_MAX_HEADER);
        post->followed = &plait_notifying_types[post->kind];
        post->follow_up = (plait_bytes_t){params->notice, params->notice_length};
    }
    if (status != PLAIT_OK) {
        return status;
    }
    if (post->blocks != NULL) {
        return check_blocks(post);
    }
    return check_bounds(post, post->remote,
                        post->kind == PLAIT_ATOMIC ? post->atomic.width : post->buffer.length);
}

/* Copies the list as local pieces and remote extents, each side with its neighbours merged. Memory
 * that is not the host's may be separate allocations, which one copy cannot span. */
static bool copy_list(plait_operation_t *operation, const plait_post_t *post)
{
    struct iovec *iov = malloc(post->block_count * (sizeof *iov + sizeof(plait_wire_extent_t)));
    plait_wire_extent_t *extents = (plait_wire_extent_t *)(iov + post->block_count);
    size_t pieces = 0;
    size_t count = 0;

    for (size_t i = 0; iov != NULL && i < post->block_count; i++) {
        const plait_block_t *block = &post->blocks[i];

        if (block->length == 0) {
            continue;
        }
        if (pieces > 0 && plait_buffer_is_host(&post->buffer) &&
            (uint8_t *)iov[pieces - 1].iov_base + iov[pieces - 1].iov_len == block->local) {
            iov[pieces - 1].iov_len += block->length;
        } else {
            iov[pieces++] = (struct iovec){block->local, block->length};
        }
        if (count > 0 && extents[count - 1].start + extents[count - 1].length == block->remote) {
            extents[count - 1].length += block->length;
        } else {
            extents[count++] = (plait_wire_extent_t){block->remote, block->length};
        }
    }
    operation->owned = iov;
    operation->buffer = plait_buffer_list_like(&post->buffer, iov, post->buffer.length);
    plait_access_of(operation)->extents = extents;
    plait_access_of(operation)->extent_count = (uint32_t)count;
    if (count > 0) {
        plait_access_of(operation)->extent = extents[0];
    }
    return iov != NULL;
}

/* Whether an operation may keep the mapping. Another context's could be gone before it ends. */
static bool can_lend(const plait_post_t *post)
{
    return post->rkey->mapped != NULL && plait_mapped_is_of(post->rkey, post->ep->worker->context);
}

/* What is left for an operation to do. */
typedef enum remainder {
    FOLLOW_UP_ONLY,
    COPY_NOW, /* through the mapping, without a turn in the queue */
    EVERYTHING
} remainder_t;

static plait_status_t post_operation(plait_session_t *session, const plait_post_t *post,
                                     remainder_t remainder)
{
    const plait_op_params_t *params = post->params;
    const plait_access_type_t *type =
        post->followed != NULL ? post->followed : &plait_access_types[post->kind];
    plait_operation_t *operation =
        plait_operation_begin(session->worker, &type->operation, params, post->op);

    if (operation == NULL) {
        free(post->copy);
        return PLAIT_ERR_NO_MEMORY;
    }
    plait_order_attach(operation, session);
    operation->owned = post->copy;
    operation->tag = params->notice_id;
    if (post->followed != NULL) {
        operation->flags |= PLAIT_OPERATION_FOLLOWED;
        plait_access_of(operation)->follow_up = post->follow_up;
    }
    operation->buffer = post->buffer;
    plait_access_of(operation)->key = post->rkey->facts.key;
    plait_access_of(operation)->rkey = can_lend(post) ? plait_rkey_ref(post->rkey) : NULL;
    plait_access_of(operation)->extent = (plait_wire_extent_t){post->remote, post->buffer.length};
    if (post->kind == PLAIT_ATOMIC) {
        plait_access_of(operation)->atomic = post->atomic;
    } else {
        plait_access_of(operation)->extents = &plait_access_of(operation)->extent;
        plait_access_of(operation)->extent_count = 1;
    }
    if (remainder == FOLLOW_UP_ONLY) {
        plait_access_succeed(operation);
    } else if (post->blocks != NULL && post->buffer.length > 0 && !copy_list(operation, post)) {
        plait_operation_finish(operation, PLAIT_ERR_NO_MEMORY, PLAIT_EFFECT_NONE);
    } else if (remainder != COPY_NOW || !plait_copying_start(operation)) {
        if (post->kind != PLAIT_ATOMIC) {
            plait_offload_prepare(operation, post->rkey, post->kind == PLAIT_PUT);
        }
        return plait_queue_post(session, operation, params);
    }
    return plait_operation_posted(operation, params);
}

static bool is_small(const plait_post_t *post)
{
    size_t length = post->buffer.length;

    return post->blocks == NULL &&
           (post->kind == PLAIT_ATOMIC ? length == 0
                                       : post->kind == PLAIT_PUT && length <= PLAIT_FRAGMENT);
}

/* A small put for a device to write. Its data is kept for a replay, as a record's would be. */
static plait_status_t write_copy(plait_session_t *session, plait_post_t *post)
{
    size_t length = post->buffer.length;

    post->copy = malloc(length);
    if (post->copy == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for an operation");
    }
    if (plait_buffer_read(&post->buffer, 0, post->copy, length) < length) {
        free(post->copy);
        return plait_buffer_explain(&post->buffer);
    }
    post->buffer = plait_buffer_of_bytes(post->copy, length);
    plait_status_t status = post_operation(session, post, EVERYTHING);

    return status == PLAIT_PENDING ? PLAIT_OK : status;
}

/* A small put or atomic that nobody waits for needs no operation. */
static bool number_at_once(plait_session_t *session, plait_post_t *post)
{
    const plait_wire_access_t access = {
        .id = 1, .key = post->rkey->facts.key, .address = post->remote};
    if (plait_ep_clear_way(post->ep) == NULL || !plait_records_have_room(&session->records) ||
        !plait_access_number(session, post->kind, &access, &post->atomic, &post->buffer)) {
        return false;
    }
    plait_records_press(session);
    return true;
}

/* Gives the post's outcome, or returns false if the access has to go by records after all. */
static bool use_mapping(plait_session_t *session, plait_post_t *post, bool only_tries,
                        plait_status_t *outcome)
{
    if (!plait_mapped_is_short(post)) {
        *outcome = only_tries ? PLAIT_ERR_BUSY : post_operation(session, post, COPY_NOW);
        return true;
    }
    *outcome = plait_mapped_apply(post);
    if (*outcome != PLAIT_OK) {
        return *outcome != PLAIT_PENDING;
    }
    *outcome = post->followed != NULL ? post_operation(session, post, FOLLOW_UP_ONLY)
                                      : plait_op_end(post->op, post->params, PLAIT_OK, 0);
    return true;
}

static plait_status_t perform(plait_post_t *post)
{
    const plait_op_params_t *params = post->params;
    bool only_tries = post->op == NULL && (params->flags & PLAIT_OP_TRY) != 0;
    plait_session_t *session = NULL;
    plait_status_t status = check(post);
    bool followed = post->followed != NULL;

    if (status != PLAIT_OK || (status = plait_ep_sending_session(post->ep, &session)) != PLAIT_OK) {
        return plait_op_end(post->op, params, status, 0);
    }
    /* A follow-up may be a message, which must not overtake those that wait in the queue. */
    if (!plait_order_has_barrier(session) && plait_mapped_is_usable(session, post->rkey) &&
        !(followed && (only_tries || plait_ep_clear_way(post->ep) == NULL)) &&
        use_mapping(session, post, only_tries, &status)) {
        return status;
    }
    if (!followed && post->buffer.length == 0 && post->kind != PLAIT_ATOMIC) {
        return plait_op_end(post->op, params, PLAIT_OK, 0);
    }
    if (!followed && post->op == NULL && is_small(post)) {
        if (post->kind != PLAIT_PUT ||
            !plait_offload_writes(session, post->rkey, post->buffer.length)) {
            if (number_at_once(session, post)) {
                return PLAIT_OK;
            }
        } else if (plait_ep_clear_way(post->ep) != NULL) {
            return write_copy(session, post);
        }
    }
    return only_tries ? PLAIT_ERR_BUSY : post_operation(session, post, EVERYTHING);
}

static plait_tally_t tally_of(const plait_post_t *post)
{
    return post->kind == PLAIT_PUT   ? PLAIT_TALLY_PUT
           : post->kind == PLAIT_GET ? PLAIT_TALLY_GET
                                     : PLAIT_TALLY_ATOMIC;
}

plait_status_t plait_access_post(plait_post_t *post, const void *data, size_t length)
{
    plait_op_params_t storage;
    plait_status_t status = PLAIT_ERR_INVALID;

    post->params = plait_op_params(post->params, &storage);
    if (post->params != NULL && post->blocks == NULL && post->kind != PLAIT_ATOMIC) {
        status = plait_buffer_init(&post->buffer, data, length, post->params);
    } else if (post->params != NULL) {
        post->buffer = plait_buffer_of_bytes(data, length);
        status = post->blocks != NULL || plait_is_host(data, post->params->memory_type)
                     ? PLAIT_OK
                     : plait_fail(PLAIT_ERR_UNSUPPORTED, "an atomic's result must be host memory");
    }
    if (status != PLAIT_OK) {
        return plait_op_end(post->op, post->params, status, 0);
    }
    status = perform(post);
    plait_tally(post->ep->worker, tally_of(post), status);
    return status;
}

static PLAIT_APART plait_status_t put_any(plait_ep_t *ep, const void *data, size_t length,
                                          uint64_t remote, plait_rkey_t *rkey,
                                          const plait_op_params_t *params, plait_op_t *op)
{
    uint8_t *memory =
        data != NULL ? plait_shortcut(ep, rkey, PLAIT_ACCESS_WRITE, data, remote, length, params)
                     : NULL;

    if (memory != NULL) {
        plait_copy(memory, data, length);
        return plait_shortcut_end(ep, rkey, PLAIT_TALLY_PUT, length, params, op);
    }
    /* Field by field: an initialiser would clear the buffer too, which is slow beside a short put.
     */
    plait_post_t post;

    post.ep = ep;
    post.kind = PLAIT_PUT;
    post.rkey = rkey;
    post.params = params;
    post.op = op;
    post.remote = remote;
    post.atomic = (plait_wire_atomic_t){0};
    post.blocks = NULL;
    post.block_count = 0;
    post.copy = NULL;
    post.followed = NULL;
    return plait_access_post(&post, data, length);
}

/* One word, the most common put, makes no call. */
static PLAIT_HOT plait_status_t put(plait_ep_t *ep, const void *data, size_t length,
                                    uint64_t remote, plait_rkey_t *rkey,
                                    const plait_op_params_t *params, plait_op_t *op)
{
    const size_t word = sizeof(uint64_t);
    uint8_t *memory =
        length == word && plait_post_is_plain(data, params)
            ? plait_shortcut_from_host(ep, rkey, PLAIT_ACCESS_WRITE, remote, word, params)
            : NULL;

    if (memory == NULL) {
        return put_any(ep, data, length, remote, rkey, params, op);
    }
    memcpy(memory, data, word);
    return plait_shortcut_end(ep, rkey, PLAIT_TALLY_PUT, word, params, op);
}

PLAIT_WORKER_ENTRY(plait_put, put, ep->worker,
                   (plait_ep_t * ep, const void *data, size_t length, uint64_t remote,
                    plait_rkey_t *rkey, const plait_op_params_t *params, plait_op_t *op),
                   (ep, data, length, remote, rkey, params, op))

static PLAIT_HOT plait_status_t get(plait_ep_t *ep, void *data, size_t length, uint64_t remote,
                                    plait_rkey_t *rkey, const plait_op_params_t *params,
                                    plait_op_t *op)
{
    const uint8_t *memory =
        data != NULL ? plait_shortcut(ep, rkey, PLAIT_ACCESS_READ, data, remote, length, params)
                     : NULL;

    if (memory != NULL) {
        plait_copy(data, memory, length);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (plait_likely(plait_mapped_is_welcome(ep->session, rkey))) {
            return plait_shortcut_end(ep, rkey, PLAIT_TALLY_GET, length, params, op);
        }
    }
    return plait_access_post(&(plait_post_t){ep, PLAIT_GET, rkey, params, op, .remote = remote},
                             data, length);
}

PLAIT_WORKER_ENTRY(plait_get, get, ep->worker,
                   (plait_ep_t * ep, void *data, size_t length, uint64_t remote, plait_rkey_t *rkey,
                    const plait_op_params_t *params, plait_op_t *op),
                   (ep, data, length, remote, rkey, params, op))

static plait_status_t run_list(plait_post_t *post, const plait_block_t *blocks, size_t count)
{
    static const plait_block_t none;
    plait_op_params_t storage;

    if (blocks == NULL && count > 0) {
        return plait_op_end(post->op, plait_op_params(post->params, &storage),
                            plait_fail(PLAIT_ERR_INVALID, "a list has a length but no address"), 0);
    }
    post->blocks = blocks != NULL ? blocks : &none;
    post->block_count = count;
    plait_worker_enter(post->ep->worker);
    plait_status_t status = plait_access_post(post, post->blocks, 0);

    plait_worker_leave(post->ep->worker);
    return status;
}

plait_status_t plait_put_list(plait_ep_t *ep, const plait_block_t *blocks, size_t count,
                              plait_rkey_t *rkey, const plait_op_params_t *params, plait_op_t *op)
{
    return run_list(&(plait_post_t){ep, PLAIT_PUT, rkey, params, .op = op}, blocks, count);
}

plait_status_t plait_get_list(plait_ep_t *ep, const plait_block_t *blocks, size_t count,
                              plait_rkey_t *rkey, const plait_op_params_t *params, plait_op_t *op)
{
    return run_list(&(plait_post_t){ep, PLAIT_GET, rkey, params, .op = op}, blocks, count);
}
