/* UCP's older non-blocking calls, in terms of the current ones. An older callback has no argument
 * for user data, so it travels as the user data of a callback that calls it. */
#include "compat/ucp/request.h"

static void call_send(void *request, ucs_status_t status, void *callback)
{
    ((ucp_send_callback_t)callback)(request, status);
}

static void call_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                     void *callback)
{
    ((ucp_tag_recv_callback_t)callback)(request, status, (ucp_tag_recv_info_t *)info);
}

static void call_stream(void *request, ucs_status_t status, size_t length, void *callback)
{
    ((ucp_stream_recv_callback_t)callback)(request, status, length);
}

#define BYTES ucp_dt_make_contig(1)

static ucp_request_param_t *describe(ucp_request_param_t *param, ucp_datatype_t datatype,
                                     unsigned flags, void *callback)
{
    param->op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_FLAGS |
        (callback != NULL ? UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA : 0U);
    param->datatype = datatype;
    param->flags = flags;
    param->user_data = callback;
    return param;
}

static ucp_request_param_t *for_send(ucp_request_param_t *param, ucp_datatype_t datatype,
                                     unsigned flags, ucp_send_callback_t callback)
{
    param->cb.send = call_send;
    return describe(param, datatype, flags, (void *)callback);
}

/* The older tagged receives always return a request, even if it is already complete. */
static ucp_request_param_t *for_tag_recv(ucp_request_param_t *param, ucp_datatype_t datatype,
                                         ucp_tag_recv_callback_t callback)
{
    param->cb.recv = call_tag;
    describe(param, datatype, 0, (void *)callback)->op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    return param;
}

static ucp_request_param_t *in_own_memory(ucp_request_param_t *param, void *request)
{
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
    param->request = request;
    return param;
}

/* ---- Messages ---- */

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_tag_send_nbx(ep, buffer, count, tag, for_send(&param, datatype, 0, cb));
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, for_send(&param, datatype, 0, cb));
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param;
    ucs_status_ptr_t result = ucp_tag_send_nbx(
        ep, buffer, count, tag, in_own_memory(for_send(&param, datatype, 0, NULL), req));

    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask,
                            for_tag_recv(&param, datatype, cb));
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param;
    ucs_status_ptr_t result =
        ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask,
                         in_own_memory(for_tag_recv(&param, datatype, NULL), req));

    return UCS_PTR_IS_ERR(result) ? UCS_PTR_RAW_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, for_tag_recv(&param, datatype, cb));
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param;

    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count,
                           for_send(&param, datatype, flags | UCP_AM_SEND_FLAG_EAGER, cb));
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param;

    return ucp_stream_send_nbx(ep, buffer, count, for_send(&param, datatype, flags, cb));
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param;

    param.cb.recv_stream = call_stream;
    return ucp_stream_recv_nbx(ep, buffer, count, length,
                               describe(&param, datatype, flags, (void *)cb));
}

/* ---- Remote memory ---- */

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, for_send(&param, BYTES, 0, cb));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, for_send(&param, BYTES, 0, cb));
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    uint32_t narrow = (uint32_t)value;
    const void *operand = op_size == sizeof(narrow) ? (void *)&narrow : (void *)&value;
    ucp_request_param_t param;

    for_send(&param, ucp_dt_make_contig(op_size), 0, cb);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = result;
    /* The two enumerations list the same operations in the same order. */
    return ucp_atomic_op_nbx(ep, (ucp_atomic_op_t)opcode, operand, 1, remote_addr, rkey, &param);
}

/* ---- Flushing and closing ---- */

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_ep_flush_nbx(ep, for_send(&param, BYTES, flags, cb));
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param;

    return ucp_worker_flush_nbx(worker, for_send(&param, BYTES, flags, cb));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    unsigned flags = mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    ucp_request_param_t param;

    return ucp_ep_close_nbx(ep, for_send(&param, BYTES, flags, NULL));
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}
