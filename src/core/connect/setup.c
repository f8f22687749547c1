/* This layer's part of a worker, and what is asked of all its sessions at once. */
#include "core/connect/address.h"
#include "core/connect/connect.h"
#include "core/connect/hotplug.h"

void plait_connect_init(plait_worker_t *worker, const plait_connect_hooks_t *hooks)
{
    plait_connect_worker_t *part = connect_of(worker);
    plait_list_t *lists[] = {&part->eps,       &part->sessions,     &part->peers,
                             &part->configs,   &part->listeners,    &part->requests,
                             &part->strangers, &part->closed_lanes, &part->unused_listeners};

    for (size_t i = 0; i < sizeof lists / sizeof(plait_list_t *); i++) {
        plait_list_init(lists[i]);
    }
    plait_multimap_init(&part->eps_by_ordinal);
    plait_multimap_init(&part->peers_by_id);
    part->hooks = hooks;
    part->secret = plait_random_secret(&worker->random);
    part->self_config = plait_self_config(worker->settings);
}

plait_status_t plait_connect_start(plait_worker_t *worker)
{
    plait_status_t status = plait_hotplug_start(worker);

    return status == PLAIT_OK ? plait_address_build(worker) : status;
}

void plait_connect_stop(plait_worker_t *worker)
{
    plait_requests_reject_all(worker);
    plait_listeners_destroy_all(worker);
    while (!plait_list_empty(&connect_of(worker)->strangers)) {
        plait_lane_close(plait_lane_at(connect_of(worker)->strangers.next), false);
    }
    plait_connect_reap(worker);
}

void plait_connect_cleanup(plait_worker_t *worker)
{
    plait_eps_cleanup(worker);
    plait_outages_cleanup(worker);
    plait_peers_cleanup(worker);
    plait_configs_cleanup(&connect_of(worker)->configs);
    plait_hotplug_stop(worker);
    plait_multimap_cleanup(&connect_of(worker)->eps_by_ordinal);
    plait_multimap_cleanup(&connect_of(worker)->peers_by_id);
    plait_addresses_free(worker);
    free(connect_of(worker)->secure);
}

plait_bytes_t plait_connect_lend_address(plait_worker_t *worker)
{
    plait_address_t *address = connect_of(worker)->address;

    address->lent = true;
    return (plait_bytes_t){address->bytes, address->length};
}

plait_counters_t plait_connect_count(const plait_iface_t *iface)
{
    plait_counters_t sum = iface->past;

    plait_sessions_for_each (session, iface->worker) {
        plait_session_count(session, iface, &sum);
    }
    return sum;
}

void plait_connect_check(const plait_session_t *session)
{
    const plait_connect_session_t *part = connect_of(session);
    const plait_lane_t *carrier = session->records.carrier;

    plait_verify(session->ep->session == session && session->ep->refs > 0);
    plait_verify(((part->suspect | part->bulk | part->offloading) & ~part->live) == 0);
    plait_verify((part->bulk & ~plait_session_trusted(session)) == 0);
    plait_verify(carrier == NULL || !plait_lane_is_doubted(carrier));
    plait_verify((carrier != NULL) == (part->live != 0));
    plait_verify(carrier == NULL || part->slots[connect_of(carrier)->slot].lane == carrier);
    plait_verify(part->live == 0 || session->state == PLAIT_SESSION_JOINED);
    for (unsigned slot = 0; part->slots != NULL && slot < session->ep->config->lane_count; slot++) {
        const plait_lane_t *lane = part->slots[slot].lane;

        plait_verify((lane != NULL) == plait_lane_map_has(part->live, slot));
        plait_verify(lane == NULL || (lane->state == PLAIT_LANE_LIVE && lane->session == session &&
                                      connect_of(lane)->slot == slot));
    }
}
