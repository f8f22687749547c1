/* Streams. */
#include "compat/ucp/request.h"

#include <stdlib.h>

/* The most that ucp_stream_recv_data_nb() hands out at once. */
#define PIECE_SIZE ((size_t)64 * 1024)

static size_t bytes_waiting(ucp_ep_h ep)
{
    plait_ep_info_t info = PLAIT_INIT(info);

    plait_ep_query(ep->native, &info);
    return info.stream_bytes;
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    shim_post_t post;

    shim_tally(ep->worker, SHIM_TALLY_STREAM);
    if (!shim_post_begin(&post, ep->worker, SHIM_SEND, buffer, count, param)) {
        return post.refusal;
    }
    return shim_post_end(
        &post, plait_stream_send(ep->native, post.data, post.length, &post.params, post.op));
}

/* A receive never ends inside an element: it takes the whole ones that wait, or waits for one. */
static size_t whole_elements(ucp_ep_h ep, size_t element, size_t capacity)
{
    size_t waiting = bytes_waiting(ep);
    size_t length = waiting < element ? element : waiting - waiting % element;

    return length < capacity ? length : capacity;
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    size_t element = shim_element_size(param);
    shim_post_t post;

    if (!shim_post_begin(&post, ep->worker, SHIM_DATA_RECV, buffer, count, param)) {
        return post.refusal;
    }
    if ((shim_flags(param) & UCP_STREAM_RECV_FLAG_WAITALL) != 0) {
        post.params.flags = PLAIT_OP_WAIT_ALL;
    } else if (element > 1) {
        post.params.flags = PLAIT_OP_WAIT_ALL;
        post.length = whole_elements(ep, element, post.length);
    }

    plait_status_t status =
        plait_stream_recv(ep->native, post.data, post.length, &post.params, post.op);
    if (status == PLAIT_OK && length != NULL) {
        *length = post.op->length;
    }
    return shim_post_end(&post, status);
}

static ucs_status_ptr_t take_piece(ucp_ep_h ep, size_t *length)
{
    ucp_worker_h worker = ep->worker;
    plait_op_t op;

    if (worker->stream_buffer == NULL && (worker->stream_buffer = malloc(PIECE_SIZE)) == NULL) {
        return shim_pointer(UCS_ERR_NO_MEMORY);
    }
    void *piece = worker->stream_buffer;
    plait_status_t status = plait_stream_recv(ep->native, piece, PIECE_SIZE, NULL, &op);
    if (status == PLAIT_PENDING) {
        plait_op_cancel(&op);
    }
    if (op.length == 0) {
        return shim_pointer(status < PLAIT_OK ? shim_status(status) : UCS_OK);
    }
    worker->stream_buffer = NULL;
    *length = op.length;
    return piece;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    shim_lock(ep->worker);
    ucs_status_ptr_t piece = bytes_waiting(ep) > 0 ? take_piece(ep, length) : NULL;
    shim_unlock(ep->worker);
    return piece;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    shim_lock(ep->worker);
    free(ep->worker->stream_buffer);
    ep->worker->stream_buffer = data;
    shim_unlock(ep->worker);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    size_t count = 0;

    (void)flags;
    shim_lock(worker);
    for (ucp_ep_h ep = LIST_FIRST(&worker->eps); ep != NULL && count < max_eps;
         ep = LIST_NEXT(ep, link)) {
        if (bytes_waiting(ep) > 0) {
            poll_eps[count++] = (ucp_stream_poll_ep_t){.ep = ep, .user_data = ep->user_data};
        }
    }
    shim_unlock(worker);
    return (ssize_t)count;
}
