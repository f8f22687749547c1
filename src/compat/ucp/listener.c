/* UCP listeners and their connection requests. */
#include "compat/ucp/shim.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

struct ucp_listener {
    plait_listener_t *native;
    ucp_worker_h worker;
    LIST_ENTRY(ucp_listener) link;
    ucp_listener_conn_handler_t on_request;
    ucp_listener_accept_handler_t on_accept; /* for applications that accept everybody */
};

static void on_request(plait_request_t *request, void *user)
{
    ucp_listener_h listener = user;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = (ucp_conn_request_h)request};
    ucp_ep_h ep;

    if (listener->on_request.cb != NULL) {
        listener->on_request.cb(params.conn_request, listener->on_request.arg);
    } else if (ucp_ep_create(listener->worker, &params, &ep) == UCS_OK) {
        listener->on_accept.cb(ep, listener->on_accept.arg);
    }
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    struct ucp_listener wanted = {.worker = worker};
    plait_listener_params_t native = PLAIT_INIT(native, .on_request = on_request);

    wanted.on_request =
        SHIM_FIELD(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, conn_handler, wanted.on_request);
    wanted.on_accept = SHIM_FIELD(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER, accept_handler,
                                  wanted.on_accept);
    if ((params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR) == 0 ||
        !shim_sockaddr_read(&params->sockaddr, &native.sockaddr) ||
        (wanted.on_request.cb == NULL) == (wanted.on_accept.cb == NULL)) {
        return shim_refuse(__func__, UCS_ERR_INVALID_PARAM,
                           "needs an IPv4 or IPv6 address, and exactly one handler");
    }

    ucp_listener_h listener = malloc(sizeof(*listener));
    if (listener == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *listener = wanted;
    native.user = listener;

    shim_lock(worker);
    plait_status_t status = plait_listener_create(worker->native, &native, &listener->native);
    if (status == PLAIT_OK) {
        LIST_INSERT_HEAD(&worker->listeners, listener, link);
        *listener_p = listener;
    } else {
        free(listener);
    }
    shim_unlock(worker);
    return shim_explain(__func__, status);
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    shim_lock(listener->worker);
    plait_listener_destroy(listener->native);
    LIST_REMOVE(listener, link);
    shim_unlock(listener->worker);
    free(listener);
}

void shim_listeners_free(ucp_worker_h worker)
{
    for (ucp_listener_h next = LIST_FIRST(&worker->listeners); next != NULL;) {
        ucp_listener_h listener = next;
        next = LIST_NEXT(listener, link);
        free(listener);
    }
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    if ((attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR) != 0) {
        shim_sockaddr_write(plait_listener_sockaddr(listener->native), &attr->sockaddr);
    }
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    (void)listener;
    plait_request_reject((plait_request_t *)conn_request);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    plait_request_info_t info = PLAIT_INIT(info);
    uint64_t client_id = 0;

    plait_request_query((plait_request_t *)conn_request, &info);
    if (info.greeting_length == sizeof(client_id)) {
        memcpy(&client_id, info.greeting, sizeof(client_id));
    }
    if ((attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR) != 0) {
        shim_sockaddr_write(&info.client, &attr->client_address);
    }
    if ((attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID) != 0) {
        attr->client_id = le64toh(client_id);
    }
    return UCS_OK;
}
