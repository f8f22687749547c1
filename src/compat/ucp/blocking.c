/* UCP's oldest calls, which make progress until they are done. */
#include "compat/ucp/request.h"

static ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result)) {
        return UCS_PTR_RAW_STATUS(result);
    }

    shim_request_t *request = (shim_request_t *)result - 1;
    plait_status_t status = plait_op_wait(worker->native, &request->op);
    if (status == PLAIT_PENDING) {
        plait_op_cancel(&request->op);
    }
    ucp_request_free(result);
    return status == PLAIT_PENDING
               ? shim_refuse("ucp", UCS_ERR_NO_PROGRESS, "a callback cannot make a blocking call")
               : shim_status(status);
}

/* A close goes on by itself, so one that a callback cannot wait for is no error. */
void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;
    ucs_status_ptr_t result = ucp_disconnect_nb(ep);

    if (UCS_PTR_IS_PTR(result)) {
        plait_op_wait(worker->native, &((shim_request_t *)result - 1)->op);
        ucp_request_free(result);
    }
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;

    return finish(worker, ucp_ep_flush_nb(ep, 0, NULL));
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return finish(worker, ucp_worker_flush_nb(worker, 0, NULL));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return finish(ep->worker, ucp_put_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return finish(ep->worker, ucp_get_nb(ep, buffer, length, remote_addr, rkey, NULL));
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value, void *result,
                          size_t width, uint64_t remote, ucp_rkey_h rkey)
{
    return finish(ep->worker,
                  ucp_atomic_fetch_nb(ep, opcode, value, result, width, remote, rkey, NULL));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result)
{
    *result = swap;
    return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, result, sizeof(*result), remote_addr,
                 rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result)
{
    *result = swap;
    return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, result, sizeof(*result), remote_addr,
                 rkey);
}
