/* Active messages, in both of UCP's interfaces.
 *
 * The low bit of a native id says whether the sender asked for a reply endpoint. Ids that do not
 * fit the other bits share the last value of those, and travel behind the header. A descriptor is
 * the data of a kept message, which is aligned; or, for a rendezvous, the kept message plus one. */
#include "compat/ucp/newer.h"
#include "compat/ucp/request.h"

#include <stdlib.h>
#include <string.h>

enum {
    WANTS_REPLY = 1,
    HIGH_ID = UINT16_MAX >> 1, /* and above */
    MAX_ID = UINT16_MAX,
    STRAY_WARNINGS = 8 /* in one second */
};

/* A rejection's code is this plus the negated status. Until then its place holds the id. */
#define VERDICT (UINT64_C(1) << 32)

struct shim_handler {
    LIST_ENTRY(shim_handler) link;
    ucp_worker_h worker;
    unsigned id;
    size_t id_size; /* that follows the header */
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t old_callback; /* at most one of the two is set */
    void *arg;
    bool persistent;
};

static uint16_t native_id(unsigned id, bool wants_reply)
{
    return (uint16_t)(id << 1 | (wants_reply ? WANTS_REPLY : 0));
}

static bool has_high_id(const plait_message_t *message)
{
    return message->tag >> 1 == HIGH_ID && message->header_length >= SHIM_ID_SIZE;
}

static unsigned id_of(const plait_message_t *message)
{
    if (!has_high_id(message)) {
        return (unsigned)(message->tag >> 1);
    }
    const uint8_t *id = (const uint8_t *)message->header + message->header_length - SHIM_ID_SIZE;

    return id[0] | (unsigned)id[1] << 8;
}

static ucs_status_t refuse_id(unsigned id)
{
    return shim_refuse("ucp", UCS_ERR_INVALID_PARAM, "active message id %u is above the limit, %d",
                       id, MAX_ID);
}

/* ---- Turning messages down ---- */

/* The sender of a rendezvous ends with `status`. */
static void let_go(plait_message_t *message, ucs_status_t status)
{
    if (status < UCS_OK) {
        plait_message_reject(message, VERDICT + (uint64_t)-status);
    } else {
        plait_message_release(message);
    }
}

/* Without a code, it is a listener that has rejected the whole endpoint. */
ucs_status_t shim_verdict_of(uint64_t code)
{
    return code > VERDICT && code - VERDICT < -UCS_ERR_LAST ? (ucs_status_t) - (int)(code - VERDICT)
                                                            : UCS_ERR_REJECTED;
}

static void drop(ucp_worker_h worker, plait_message_t *message, ucs_status_t status,
                 const char *why)
{
    time_t second = time(NULL);

    worker->strays = second == worker->stray_second ? worker->strays : 0;
    worker->stray_second = second;
    if (worker->context->warns && worker->strays < STRAY_WARNINGS) {
        worker->strays++;
        plait_log_write(PLAIT_LOG_WARN, "dropped an active message: id %u %s", id_of(message), why);
    }
    let_go(message, status);
}

/* ---- Receiving ---- */

static void *descriptor_of(plait_message_t *kept)
{
    return kept->data != NULL ? (void *)kept->data : (char *)kept + 1;
}

/* The application is about to receive or release the message, so its handler no longer may. */
static plait_message_t *redeem(ucp_worker_h worker, void *descriptor)
{
    plait_message_t *message = ((uintptr_t)descriptor & 1) != 0
                                   ? (plait_message_t *)((char *)descriptor - 1)
                                   : plait_message_of(descriptor);

    if (worker->offered == message) {
        worker->offered = NULL;
    }
    return message;
}

static ucs_status_t run_handler(const shim_handler_t *handler, const plait_message_t *message,
                                void *data, uint64_t attributes)
{
    ucp_am_recv_param_t param = {.recv_attr = attributes};

    if ((message->tag & WANTS_REPLY) != 0) {
        param.reply_ep = shim_ep_of(handler->worker, message->ep);
        param.recv_attr |= param.reply_ep != NULL ? UCP_AM_RECV_ATTR_FIELD_REPLY_EP : 0;
    }
    if (handler->callback != NULL) {
        return handler->callback(handler->arg, message->header,
                                 message->header_length - handler->id_size, data, message->length,
                                 &param);
    }
    return handler->old_callback(handler->arg, data, message->length, param.reply_ep,
                                 attributes != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
}

static void offer_kept(const shim_handler_t *handler, plait_message_t *message)
{
    ucp_worker_h worker = handler->worker;

    if (message->data == NULL && handler->callback == NULL) {
        drop(worker, message, UCS_ERR_UNSUPPORTED,
             "has a handler of the old interface, which takes no rendezvous");
        return;
    }
    plait_message_t *kept = plait_message_keep(message);

    if (kept == NULL) {
        drop(worker, message, UCS_ERR_NO_MEMORY, "needs a copy, and memory has run out");
        return;
    }
    worker->offered = kept;
    ucs_status_t status =
        run_handler(handler, message, descriptor_of(kept),
                    kept->data != NULL ? UCP_AM_RECV_ATTR_FLAG_DATA : UCP_AM_RECV_ATTR_FLAG_RNDV);
    if (worker->offered != NULL && status != UCS_INPROGRESS) {
        let_go(kept, status);
    }
    worker->offered = NULL;
}

static void on_message(plait_message_t *message, void *user)
{
    const shim_handler_t *handler = user;

    if (message->data == NULL || handler->persistent ||
        ((uintptr_t)message->data & (handler->worker->am_alignment - 1)) != 0) {
        offer_kept(handler, message);
    } else {
        run_handler(handler, message, (void *)message->data, 0);
    }
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    shim_post_t post;

    if (!shim_post_begin(&post, worker, SHIM_DATA_RECV, buffer, count, param)) {
        return post.refusal;
    }
    plait_status_t status = plait_message_recv(redeem(worker, data_desc), post.data, post.length,
                                               &post.params, post.op);

    return shim_post_end(&post, shim_late_outcome(status));
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    shim_lock(worker);
    plait_message_release(redeem(worker, data));
    shim_unlock(worker);
}

/* ---- Handlers ---- */

static shim_handler_t *find_handler(ucp_worker_h worker, unsigned id)
{
    shim_handler_t *handler = LIST_FIRST(&worker->handlers);

    while (handler != NULL && handler->id != id) {
        handler = LIST_NEXT(handler, link);
    }
    return handler;
}

void shim_on_other(plait_message_t *message, void *user)
{
    shim_handler_t *handler = has_high_id(message) ? find_handler(user, id_of(message)) : NULL;

    if (handler != NULL && (handler->callback != NULL || handler->old_callback != NULL)) {
        on_message(message, handler);
    } else {
        drop(user, message, UCS_ERR_INVALID_PARAM, "has no handler");
    }
}

/* An entry stays until the worker goes, since a handler may replace itself. */
static shim_handler_t *handler_for(ucp_worker_h worker, unsigned id)
{
    shim_handler_t *handler = find_handler(worker, id);

    if (handler == NULL && (handler = calloc(1, sizeof(*handler))) != NULL) {
        handler->worker = worker;
        handler->id = id;
        handler->id_size = id >= HIGH_ID ? SHIM_ID_SIZE : 0;
        LIST_INSERT_HEAD(&worker->handlers, handler, link);
    }
    return handler;
}

static ucs_status_t set_handler(ucp_worker_h worker, const shim_handler_t *wanted)
{
    bool removing = wanted->callback == NULL && wanted->old_callback == NULL;
    plait_status_t status = PLAIT_ERR_NO_MEMORY;

    if (wanted->id > MAX_ID) {
        return refuse_id(wanted->id);
    }
    shim_lock(worker);
    shim_handler_t *handler = handler_for(worker, wanted->id);
    if (handler != NULL) {
        handler->callback = wanted->callback;
        handler->old_callback = wanted->old_callback;
        handler->arg = wanted->arg;
        handler->persistent = wanted->persistent;
        status = PLAIT_OK;
    }
    for (int reply = 0; reply <= WANTS_REPLY && wanted->id < HIGH_ID && status == PLAIT_OK;
         reply++) {
        status = plait_am_set_handler(worker->native, native_id(wanted->id, reply),
                                      removing ? NULL : on_message, handler);
    }
    shim_unlock(worker);
    return shim_status(status);
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    const uint64_t required = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;

    if ((param->field_mask & required) != required) {
        return shim_refuse(__func__, UCS_ERR_INVALID_PARAM, "an id and a callback are required");
    }
    uint32_t flags = SHIM_FIELD(param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, flags, 0);
    shim_handler_t wanted = {
        .id = param->id,
        .callback = param->cb,
        .arg = SHIM_FIELD(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg, NULL),
        .persistent = (flags & UCP_AM_FLAG_PERSISTENT_DATA) != 0,
    };
    return set_handler(worker, &wanted);
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    shim_handler_t wanted = {
        .id = id,
        .old_callback = cb,
        .arg = arg,
        .persistent = (flags & UCP_AM_FLAG_PERSISTENT_DATA) != 0,
    };
    return set_handler(worker, &wanted);
}

void shim_handlers_free(ucp_worker_h worker)
{
    for (shim_handler_t *next = LIST_FIRST(&worker->handlers); next != NULL;) {
        shim_handler_t *handler = next;
        next = LIST_NEXT(handler, link);
        free(handler);
    }
}

/* ---- Sending ---- */

static uint32_t protocol_flags(uint32_t flags)
{
    if ((flags & UCP_AM_SEND_FLAG_EAGER) != 0) {
        return PLAIT_OP_EAGER;
    }
    return (flags & UCP_AM_SEND_FLAG_RNDV) != 0 ? PLAIT_OP_RENDEZVOUS : 0;
}

/* The request owns the copy, which ends with the id. */
static void *copy_header(shim_request_t *request, const void *header, size_t length, unsigned id)
{
    uint8_t *copy = malloc(length + SHIM_ID_SIZE);

    if (copy != NULL) {
        if (length > 0) {
            memcpy(copy, header, length);
        }
        copy[length] = (uint8_t)id;
        copy[length + 1] = (uint8_t)(id >> 8);
    }
    request->header_copy = copy;
    return copy;
}

static SHIM_APART ucs_status_ptr_t post_send(ucp_ep_h ep, unsigned id, const void *header,
                                             size_t header_length, const void *buffer, size_t count,
                                             const ucp_request_param_t *param)
{
    uint32_t flags = shim_flags(param);
    bool high = id >= HIGH_ID;
    shim_post_t post;

    if (id > MAX_ID) {
        return shim_pointer(refuse_id(id));
    }
    if (header_length > SHIM_MAX_HEADER || (header == NULL && header_length > 0)) {
        return shim_pointer(
            shim_refuse("ucp_am_send_nbx", UCS_ERR_INVALID_PARAM,
                        "a header needs an address and at most %d bytes; this one has %zu",
                        SHIM_MAX_HEADER, header_length));
    }
    if (!shim_post_begin(&post, ep->worker, SHIM_SEND, buffer, count, param)) {
        return post.refusal;
    }
    post.request->is_active_message = true;
    if ((high || ((flags & SHIM_AM_SEND_COPY_HEADER) != 0 && header_length > 0)) &&
        (header = copy_header(post.request, header, header_length, id)) == NULL) {
        return shim_post_end(&post, PLAIT_ERR_NO_MEMORY);
    }
    uint16_t native = native_id(high ? HIGH_ID : id, (flags & UCP_AM_SEND_FLAG_REPLY) != 0);

    post.params.flags = protocol_flags(flags);
    return shim_post_end(&post, plait_am_send(ep->native, native, header,
                                              header_length + (high ? SHIM_ID_SIZE : 0), post.data,
                                              post.length, &post.params, post.op));
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    uint32_t flags = shim_flags(param);
    size_t length = count;
    const plait_op_params_t *params = NULL;

    if (shim_unlikely(id >= HIGH_ID || (flags & UCP_AM_SEND_FLAG_RNDV) != 0)) {
        return post_send(ep, id, header, header_length, buffer, count, param);
    }
    if (!shim_plain_length(param, UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                           &length)) {
        if (!shim_may_try(ep->worker, param)) {
            return post_send(ep, id, header, header_length, buffer, count, param);
        }
        length = count * shim_element_size(param);
        params = shim_try_params(param);
    }
    plait_status_t status =
        plait_am_send(ep->native, native_id(id, (flags & UCP_AM_SEND_FLAG_REPLY) != 0), header,
                      header_length, buffer, length, params, NULL);

    if (shim_likely(status == PLAIT_OK)) {
        return NULL;
    }
    return status != PLAIT_ERR_BUSY && status != PLAIT_ERR_LIMIT
               ? shim_pointer(shim_status(status))
               : post_send(ep, id, header, header_length, buffer, count, param);
}
