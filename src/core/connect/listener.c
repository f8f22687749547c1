/* Listeners, and the requests that their clients make. */
#include "base/sized.h"
#include "core/connect/connect.h"

#define PORT_TRIES 32

struct plait_listener {
    plait_worker_t *worker;
    plait_list_t link;
    unsigned refs;                       /* the application, lanes and sessions */
    plait_request_callback_t on_request; /* NULL once the application has destroyed it */
    void *user;
    plait_sockaddr_t sockaddr;
    plait_uct_listener_t *ports[PLAIT_MAX_COMPONENTS]; /* one for each CM */
};

struct plait_request {
    plait_call_t call; /* afterwards its link is in the worker's requests */
    plait_ep_t *ep;
    uint64_t client_token;
    plait_listener_t *listener; /* until the application is asked */
};

static plait_iface_t *cm_at(const plait_worker_t *worker, unsigned index)
{
    index += worker->self_index + 1;
    return index < worker->iface_count ? &worker->ifaces[index] : NULL;
}

plait_iface_t *plait_cm_next(plait_iface_t *after)
{
    const plait_worker_t *worker = after->worker;

    for (plait_iface_t *iface = after + 1; iface < worker->ifaces + worker->iface_count; iface++) {
        if (iface->uct != NULL) {
            return iface;
        }
    }
    return NULL;
}

plait_status_t plait_cm_first(plait_worker_t *worker, const plait_sockaddr_t *sockaddr,
                              plait_iface_t **iface)
{
    if (sockaddr->any.sa_family != AF_INET && sockaddr->any.sa_family != AF_INET6) {
        return plait_fail(PLAIT_ERR_INVALID, "the socket address is neither IPv4 nor IPv6");
    }
    *iface = plait_cm_next(&worker->ifaces[worker->self_index]);
    return *iface != NULL ? PLAIT_OK
                          : plait_fail(PLAIT_ERR_UNSUPPORTED,
                                       "no connection manager is usable; check PLAIT_CM, and run "
                                       "plait_info -d");
}

plait_ep_t *plait_ep_with_cm(plait_iface_t *iface, plait_peer_t *client, uint64_t ordinal,
                             const plait_sockaddr_t *remote, plait_bytes_t greeting)
{
    plait_cm_end_t *end = calloc(1, sizeof *end + greeting.length);
    plait_ep_t *ep = plait_ep_new(iface->worker, client != NULL ? PLAIT_EP_SERVER : PLAIT_EP_CLIENT,
                                  client, ordinal);

    if (end == NULL || ep == NULL ||
        plait_session_create(ep, client != NULL ? PLAIT_SESSION_REQUESTED
                                                : PLAIT_SESSION_CONNECTING) == NULL) {
        free(end);
        if (ep != NULL) {
            plait_ep_unref(ep);
        }
        return NULL;
    }
    end->iface = iface;
    memcpy(&end->remote, remote,
           remote->any.sa_family == AF_INET6 ? sizeof remote->v6 : sizeof remote->v4);
    end->greeting_length = greeting.length;
    plait_copy(end->greeting, greeting.data, greeting.length);
    ep->session->cm = end;
    return ep;
}

/* ---- Listeners ---- */

void plait_listener_ref(plait_listener_t *listener)
{
    if (listener->refs++ == 0) {
        plait_list_move(&listener->worker->listeners, &listener->link);
    }
}

void plait_listener_unref(plait_listener_t *listener)
{
    if (--listener->refs == 0) {
        plait_list_move(&listener->worker->unused_listeners, &listener->link);
    }
}

static void close_ports(plait_listener_t *listener)
{
    for (unsigned i = 0; i < PLAIT_MAX_COMPONENTS; i++) {
        if (listener->ports[i] != NULL) {
            cm_at(listener->worker, i)->component->ops.unlisten(listener->ports[i]);
            listener->ports[i] = NULL;
        }
    }
}

void plait_listener_reap(plait_list_t *link)
{
    plait_listener_t *listener = plait_container_of(link, plait_listener_t, link);

    close_ports(listener);
    free(listener);
}

/* A destroyed listener that still holds the port, for its sessions or until it is reaped. */
static plait_listener_t *find_remnant(plait_list_t *listeners, const plait_sockaddr_t *sockaddr)
{
    plait_wire_origin_t wanted = plait_handshake_origin(sockaddr);

    plait_list_for_each (link, listeners) {
        plait_listener_t *listener = plait_container_of(link, plait_listener_t, link);
        plait_wire_origin_t held = plait_handshake_origin(&listener->sockaddr);

        if (listener->on_request == NULL &&
            listener->sockaddr.any.sa_family == sockaddr->any.sa_family &&
            memcmp(&held, &wanted, sizeof held) == 0) {
            return listener;
        }
    }
    return NULL;
}

/* The first CM that listens settles the port for the others. A taken port fails them all, or some
 * clients would reach another server. */
static plait_status_t open_ports(plait_listener_t *listener, plait_iface_t *iface)
{
    char address[PLAIT_SOCKADDR_TEXT];
    char lines[1024];
    plait_text_t text = plait_text(lines, sizeof lines);
    plait_status_t status = PLAIT_OK;
    bool listens = false;

    for (; iface != NULL && status != PLAIT_ERR_IN_USE; iface = plait_cm_next(iface)) {
        plait_uct_listener_t *port = NULL;
        plait_uct_reason_t reason = {""};

        status = iface->component->ops.listen(iface->uct, &listener->sockaddr, &port, &reason);
        if (status == PLAIT_OK) {
            port->owner = listener;
            listener->ports[iface - cm_at(listener->worker, 0)] = port;
            listener->sockaddr = port->sockaddr;
            listens = true;
        } else {
            plait_text_add(&text, "\n  %-9s %s", iface->component->name, reason.text);
        }
    }
    return listens && status != PLAIT_ERR_IN_USE
               ? PLAIT_OK
               : plait_fail(status, "cannot listen on %s%s",
                            plait_sockaddr_format(&listener->sockaddr, address), lines);
}

static plait_status_t obtain(plait_worker_t *worker, const plait_sockaddr_t *sockaddr,
                             plait_listener_t **result)
{
    plait_iface_t *iface = NULL;
    plait_status_t status = plait_cm_first(worker, sockaddr, &iface);

    if (status != PLAIT_OK || (*result = find_remnant(&worker->listeners, sockaddr)) != NULL ||
        (*result = find_remnant(&worker->unused_listeners, sockaddr)) != NULL) {
        return status;
    }
    plait_listener_t *listener = calloc(1, sizeof *listener);

    if (listener == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a listener");
    }
    listener->worker = worker;
    plait_list_init(&listener->link);
    /* Each CM has its own ports, so a free one that the first has picked may be taken for the next.
     */
    for (unsigned tries = plait_handshake_origin(sockaddr).port == 0 ? PORT_TRIES : 1; tries > 0;
         tries--) {
        close_ports(listener);
        listener->sockaddr = *sockaddr;
        status = open_ports(listener, iface);
        if (status != PLAIT_ERR_IN_USE) {
            break;
        }
    }
    if (status != PLAIT_OK) {
        plait_listener_reap(&listener->link);
        return status;
    }
    *result = listener;
    return PLAIT_OK;
}

plait_status_t plait_listener_create(plait_worker_t *worker,
                                     const plait_listener_params_t *user_params,
                                     plait_listener_t **result)
{
    plait_listener_params_t params;
    plait_listener_t *listener = NULL;
    plait_status_t status = plait_sized_read(&params, sizeof params, user_params);

    if (status != PLAIT_OK) {
        return status;
    }
    if (params.on_request == NULL) {
        return plait_fail(PLAIT_ERR_INVALID, "a listener needs an on_request callback");
    }
    plait_worker_enter(worker);
    status = obtain(worker, &params.sockaddr, &listener);
    if (status == PLAIT_OK) {
        listener->on_request = params.on_request;
        listener->user = params.user;
        plait_listener_ref(listener);
        *result = listener;
    }
    plait_worker_leave(worker);
    return status;
}

const plait_sockaddr_t *plait_listener_sockaddr(const plait_listener_t *listener)
{
    return &listener->sockaddr;
}

void plait_listener_destroy(plait_listener_t *listener)
{
    if (listener == NULL || plait_context_is_inherited(listener->worker->context)) {
        return;
    }
    plait_worker_t *worker = listener->worker;

    plait_worker_enter(worker);
    listener->on_request = NULL;
    plait_listener_unref(listener);
    if (worker->phase == PLAIT_WORKER_OUTSIDE) {
        plait_worker_reap(worker);
    }
    plait_worker_leave(worker);
}

void plait_listeners_cleanup(plait_worker_t *worker)
{
    while (!plait_list_empty(&worker->requests)) {
        plait_request_reject(plait_container_of(worker->requests.next, plait_request_t, call.link));
    }
    plait_list_for_each (link, &worker->listeners) {
        plait_listener_t *listener = plait_container_of(link, plait_listener_t, link);

        if (listener->on_request != NULL) {
            listener->on_request = NULL;
            plait_listener_unref(listener);
        }
    }
}

/* ---- Requests ---- */

static void run_request(plait_call_t *call)
{
    plait_request_t *request = plait_container_of(call, plait_request_t, call);
    plait_listener_t *listener = request->listener;

    plait_list_append(&listener->worker->requests, &call->link);
    if (listener->on_request != NULL && !listener->worker->closing) {
        listener->on_request(request, listener->user);
    } else {
        plait_request_reject(request);
    }
    plait_listener_unref(listener);
}

plait_status_t plait_listener_ask(plait_lane_t *lane, plait_peer_t *peer, plait_bytes_t greeting,
                                  plait_session_t **session)
{
    plait_worker_t *worker = lane->iface->worker;

    if (lane->listener->on_request == NULL || greeting.length > PLAIT_MAX_GREETING) {
        return PLAIT_ERR_REJECTED;
    }
    if (worker->request_count >= PLAIT_MAX_REQUESTS) {
        return PLAIT_ERR_BUSY;
    }
    plait_request_t *request = malloc(sizeof *request);
    plait_ep_t *ep = request != NULL
                         ? plait_ep_with_cm(lane->iface, peer, lane->handshake->dial.ordinal,
                                            &lane->uct->remote, greeting)
                         : NULL;

    if (ep == NULL) {
        free(request);
        return PLAIT_ERR_BUSY;
    }
    plait_cm_end_t *end = ep->session->cm;

    *session = ep->session;
    end->local = lane->uct->local;
    end->listener = lane->listener;
    plait_listener_ref(end->listener);
    request->ep = ep;
    request->client_token = lane->handshake->dial.to_token;
    request->listener = lane->listener;
    plait_listener_ref(request->listener);
    worker->request_count++;
    plait_worker_call(worker, &request->call, run_request);
    return PLAIT_OK;
}

static void free_request(plait_request_t *request)
{
    plait_ep_t *ep = request->ep;

    ep->worker->request_count--;
    plait_list_remove(&request->call.link);
    free(request);
    plait_ep_unref(ep);
}

/* A session like the request's, on another worker. It waits for the client to rejoin it. */
static plait_ep_t *copy_to(plait_worker_t *worker, const plait_request_t *request)
{
    const plait_ep_t *asked = request->ep;
    const plait_cm_end_t *original = asked->session->cm;
    plait_iface_t *iface = worker->ifaces + (original->iface - asked->worker->ifaces);
    plait_bytes_t offer = {asked->peer->offer, asked->peer->offer_length};
    plait_peer_t *peer;

    if (plait_peer_get(worker, offer, &peer) != PLAIT_OK) {
        return NULL;
    }
    plait_ep_t *ep =
        plait_ep_with_cm(iface, peer, asked->ordinal, &original->remote, (plait_bytes_t){0});

    plait_peer_put(worker, peer);
    if (ep != NULL) {
        ep->session->cm->local = original->local;
        ep->session->peer_token = request->client_token;
        ep->session->state = PLAIT_SESSION_CONNECTING;
        ep->session->answered = true;
        plait_supervise_traffic(ep->session);
    }
    return ep;
}

plait_status_t plait_request_accept(plait_request_t *request, plait_worker_t *worker,
                                    plait_ep_t **ep)
{
    if (request->ep->worker == worker) {
        *ep = request->ep;
        (*ep)->refs++;
        return PLAIT_OK;
    }
    if (request->ep->worker->context != worker->context) {
        return plait_fail(PLAIT_ERR_INVALID,
                          "a request must be accepted in its listener's context");
    }
    *ep = copy_to(worker, request);
    return *ep != NULL ? PLAIT_OK : plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for an endpoint");
}

/* From now on the request's session speaks for the one that the other worker has made. */
static bool refer(plait_session_t *session, const plait_acceptance_t *acceptance)
{
    session->token = acceptance->token;
    session->secret = acceptance->secret;
    return plait_peer_get(session->worker, acceptance->worker->offer, &session->cm->acceptor) ==
           PLAIT_OK;
}

void plait_request_answer(plait_request_t *request, const plait_acceptance_t *acceptance)
{
    plait_session_t *session = request->ep->session;
    plait_worker_t *worker = session->worker;

    plait_worker_enter(worker);
    if (session->state == PLAIT_SESSION_REQUESTED) {
        if (acceptance->worker == worker) {
            session->state = PLAIT_SESSION_CONNECTING;
        } else if (!refer(session, acceptance)) {
            plait_session_end(session, PLAIT_ERR_NO_MEMORY, "memory ran out");
        }
        plait_list_for_each (link, &session->joining) {
            if (plait_lane_at(link)->state == PLAIT_LANE_REQUESTED) {
                plait_admit_answer(plait_lane_at(link));
            }
        }
        plait_supervise_soon(session);
    }
    free_request(request);
    plait_worker_leave(worker);
}

void plait_request_reject(plait_request_t *request)
{
    plait_session_t *session = request->ep->session;
    plait_worker_t *worker = session->worker;

    plait_worker_enter(worker);
    plait_list_for_each (link, &session->joining) {
        if (plait_lane_at(link)->state == PLAIT_LANE_REQUESTED) {
            plait_handshake_refuse(plait_lane_at(link), PLAIT_ERR_REJECTED, 0);
        }
    }
    plait_session_end(session, PLAIT_ERR_CANCELED, "its request was rejected");
    free_request(request);
    plait_worker_leave(worker);
}

plait_status_t plait_request_query(plait_request_t *request, plait_request_info_t *info)
{
    const plait_cm_end_t *end = request->ep->session->cm;
    plait_request_info_t ours = {.client = end->remote,
                                 .peer_id = request->ep->peer->id,
                                 .greeting = end->greeting,
                                 .greeting_length = end->greeting_length};

    return plait_sized_write(info, &ours, sizeof ours);
}
