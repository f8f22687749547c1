/* Streams. */
#include "compat/ucp/request.h"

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

/* A piece never spans two sends: ucx_perftest, for one, would lose the excess and wait for ever. */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    const plait_message_t *piece = plait_stream_claim(ep->native);

    if (piece == NULL) {
        return NULL;
    }
    *length = piece->length;
    return (void *)piece->data;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    (void)ep;
    plait_message_release(plait_message_of(data));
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
