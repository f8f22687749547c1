/* Making an endpoint in each of the four ways, and describing it. */
#include "core/connect/connect.h"

#define EXPLANATION_SIZE 1024

static plait_status_t no_memory(void)
{
    return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for an endpoint");
}

/* The peer may have dialled first: then its session is waiting for this endpoint. */
static plait_ep_t *pair_up(plait_worker_t *worker, plait_peer_t *peer)
{
    uint64_t ordinal = peer->next_ordinal;

    for (plait_ep_t *ep = NULL; (ep = plait_ep_find(worker, peer->id, ordinal, ep)) != NULL;) {
        if (plait_peer_is_same(ep->peer, peer) && ep->hold == PLAIT_EP_UNHELD &&
            (plait_ep_has_ended(ep) ? connect_of(worker)->hooks->has_unread(ep->session)
                                    : ep->session->sending == PLAIT_SENDING_OPEN)) {
            ep->refs++;
            return ep;
        }
    }
    return plait_ep_new(worker, peer->id == worker->id ? PLAIT_EP_SELF : PLAIT_EP_WIREUP, peer,
                        ordinal);
}

static plait_status_t refuse_peer(plait_worker_t *worker, const plait_peer_t *peer)
{
    char name[PLAIT_EP_NAME_SIZE];
    char lines[EXPLANATION_SIZE];
    plait_text_t text = plait_text(lines, sizeof lines);

    plait_peer_name(peer, name, sizeof name);
    plait_lanes_explain(worker, peer, &text);
    return plait_fail(PLAIT_ERR_UNREACHABLE, "cannot reach %s: no transport in common%s", name,
                      lines);
}

static plait_status_t by_address(plait_worker_t *worker, const plait_ep_params_t *params,
                                 plait_ep_t **ep)
{
    plait_bytes_t fields;
    plait_secret_t secret;
    plait_peer_t *peer;
    plait_status_t status =
        plait_packet_open(params->address, params->address_length, PLAIT_PACKET_ADDRESS, &fields);

    if (status != PLAIT_OK) {
        return status;
    }
    status = plait_field_read(plait_fields_find(fields, PLAIT_FIELD_SECRET), &secret, sizeof secret)
                 ? plait_peer_get(worker, plait_fields_find(fields, PLAIT_FIELD_OFFER), &peer)
                 : PLAIT_ERR_INVALID;
    if (status != PLAIT_OK) {
        return status == PLAIT_ERR_NO_MEMORY
                   ? no_memory()
                   : plait_fail(PLAIT_ERR_INVALID, "the worker address is damaged");
    }
    if (peer->config->lane_count == 0 && peer->id != worker->id) {
        status = refuse_peer(worker, peer);
    } else if ((*ep = pair_up(worker, peer)) == NULL) {
        status = no_memory();
    } else {
        plait_peer_count(worker, peer);
        (*ep)->addressed = true;
        (*ep)->peer_secret = secret;
    }
    plait_peer_put(worker, peer);
    return status;
}

static plait_status_t by_sockaddr(plait_worker_t *worker, const plait_ep_params_t *params,
                                  plait_ep_t **result)
{
    plait_iface_t *iface = NULL;
    plait_status_t status = plait_cm_first(worker, params->sockaddr, &iface);

    if (status != PLAIT_OK) {
        return status;
    }
    if (params->greeting_length > PLAIT_MAX_GREETING) {
        return plait_fail(PLAIT_ERR_LIMIT, "a greeting of %zu bytes is over the limit of %d",
                          params->greeting_length, PLAIT_MAX_GREETING);
    }
    if (params->greeting == NULL && params->greeting_length > 0) {
        return plait_fail(PLAIT_ERR_INVALID, "the greeting has a length but no address");
    }
    plait_ep_t *ep = plait_ep_with_cm(
        iface, NULL, plait_random_id(&worker->random) | PLAIT_ORDINAL_CM, params->sockaddr,
        (plait_bytes_t){params->greeting, params->greeting_length});

    if (ep == NULL) {
        return no_memory();
    }
    plait_supervise(&connect_of(ep->session)->timer);
    *result = ep;
    return PLAIT_OK;
}

static plait_status_t obtain(plait_worker_t *worker, const plait_ep_params_t *params,
                             plait_ep_t **ep)
{
    if ((params->address != NULL) + (params->sockaddr != NULL) + (params->request != NULL) +
            (params->adopt != NULL) !=
        1) {
        return plait_fail(PLAIT_ERR_INVALID, "an endpoint needs exactly one of address, sockaddr, "
                                             "request and adopt");
    }
    if (worker->closing) {
        return plait_fail(PLAIT_ERR_CANCELED, "the worker is being destroyed");
    }
    if (params->address != NULL) {
        return by_address(worker, params, ep);
    }
    if (params->sockaddr != NULL) {
        return by_sockaddr(worker, params, ep);
    }
    if (params->request != NULL) {
        return plait_request_accept(params->request, worker, ep);
    }
    if (params->adopt->worker != worker || params->adopt->hold != PLAIT_EP_UNHELD) {
        return plait_fail(PLAIT_ERR_INVALID,
                          "only an endpoint of this worker that was never held can be adopted");
    }
    *ep = params->adopt;
    (*ep)->refs++;
    return PLAIT_OK;
}

plait_status_t plait_ep_obtain(plait_worker_t *worker, const plait_ep_params_t *params,
                               plait_ep_t **ep)
{
    plait_status_t status = obtain(worker, params, ep);

    if (status == PLAIT_OK) {
        (*ep)->hold = PLAIT_EP_HELD;
        (*ep)->tied = params->tied;
        (*ep)->on_error = params->on_error;
        (*ep)->on_event = params->on_event;
        (*ep)->user = params->user;
    }
    return status;
}

static void describe_session(const plait_session_t *session, plait_ep_info_t *info)
{
    if (session->state == PLAIT_SESSION_ENDED) {
        info->status = session->status;
        info->reason = plait_session_reason(session);
    } else if (session->state == PLAIT_SESSION_JOINED && connect_of(session)->paths->had_lane) {
        info->status = PLAIT_OK;
    } else {
        info->unanswered =
            session->state == PLAIT_SESSION_CONNECTING && connect_of(session)->paths->unanswered;
    }
    if (connect_of(session)->cm != NULL) {
        info->cm = connect_of(session)->cm->iface->component->name;
        info->local_sockaddr = connect_of(session)->cm->local;
        info->peer_sockaddr = connect_of(session)->cm->remote;
    }
    info->live_lanes = connect_of(session)->live;
    info->suspect_lanes = plait_session_silent(session);
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        if (plait_lane_is_encrypted(connect_of(session)->slots[slot].lane)) {
            info->encrypted_lanes |= plait_lane_bit(slot);
        }
    }
}

plait_ep_info_t plait_ep_describe(plait_ep_t *ep)
{
    if (ep->session == NULL) {
        plait_change_follow(ep);
    }
    plait_ep_info_t info = {.status = PLAIT_PENDING,
                            .reason = "",
                            .held = ep->hold == PLAIT_EP_HELD,
                            .user = ep->user,
                            .peer_id = ep->peer != NULL ? ep->peer->id : 0,
                            .config = plait_config_keep(ep->config)};

    if (ep->session != NULL) {
        describe_session(ep->session, &info);
    }
    return info;
}

plait_status_t plait_ep_counters(plait_ep_t *ep, unsigned lane, plait_counters_t *counters)
{
    plait_status_t status = PLAIT_OK;

    plait_worker_enter(ep->worker);
    if (lane >= ep->config->lane_count) {
        status = plait_fail(PLAIT_ERR_NOT_FOUND, "the endpoint has no lane %u", lane);
    } else if (ep->session != NULL && connect_of(ep->session)->slots != NULL &&
               connect_of(ep->session)->slots[lane].row != NULL) {
        *counters = connect_of(ep->session)->slots[lane].row->lane.counters;
    } else {
        *counters = (plait_counters_t){0};
    }
    plait_worker_leave(ep->worker);
    return status;
}
