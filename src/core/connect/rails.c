/* The sets of lanes that bulk data can take, and opening those that it wishes for.
 *
 * Lanes that either end has wished for are opened beyond PLAIT_MAX_LANES, or the NIC that is
 * nearest to some memory might never be among the open ones. */
#include "core/connect/connect.h"

#define FAILURES_OF_AN_OBSTACLE 3

/* The slots of the same transport as this one. */
static plait_lane_map_t kin_of(const plait_session_t *session, unsigned slot)
{
    const plait_ep_config_t *config = session->ep->config;
    plait_lane_map_t kin = 0;

    for (unsigned other = 0; other < config->lane_count; other++) {
        if (strcmp(config->lanes[other].transport, config->lanes[slot].transport) == 0) {
            kin |= plait_lane_bit(other);
        }
    }
    return kin;
}

void plait_rails_review(plait_session_t *session)
{
    const plait_lane_config_t *configs = session->ep->config->lanes;
    plait_lane_map_t trusted = plait_session_trusted(session);
    plait_lane_map_t kin = trusted != 0 ? kin_of(session, plait_lane_map_next(trusted, 0)) : 0;

    connect_of(session)->bulk = trusted & kin;
    connect_of(session)->offloading = 0;
    connect_of(session)->rails = 0;
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        connect_of(session)->offloading |=
            plait_lane_offloads(connect_of(session)->slots[slot].lane) ? plait_lane_bit(slot) : 0;
    }
    plait_lane_map_for_each (slot, kin) {
        connect_of(session)->rails |=
            (configs[slot].roles & ~(uint32_t)PLAIT_LANE_CROSS) == 0 ? plait_lane_bit(slot) : 0;
    }
}

/* The slots of `among` that use one of this slot's devices: the local one, or either. */
static plait_lane_map_t sharing(const plait_session_t *session, unsigned slot,
                                plait_lane_map_t among, bool either)
{
    const plait_lane_config_t *configs = session->ep->config->lanes;
    plait_lane_map_t found = 0;

    plait_lane_map_for_each (other, among) {
        if (strcmp(configs[other].local_device, configs[slot].local_device) == 0 ||
            (either && strcmp(configs[other].remote_device, configs[slot].remote_device) == 0)) {
            found |= plait_lane_bit(other);
        }
    }
    return found;
}

plait_lane_map_t plait_rails_failed(const plait_session_t *session)
{
    plait_lane_map_t failed = 0;

    for (unsigned i = 0; i < connect_of(session)->paths->count; i++) {
        const plait_path_t *path = &connect_of(session)->paths->items[i];

        if (path->failures > 0 &&
            plait_lane_map_has(connect_of(session)->rails & ~connect_of(session)->live,
                               path->slot)) {
            failed |= plait_lane_bit(path->slot);
        }
    }
    return failed;
}

/* The local device gets the blame, so that traffic need not wait for all its slots to fail. */
plait_lane_map_t plait_rails_working(const plait_session_t *session, plait_lane_map_t failed)
{
    plait_lane_map_t rails = connect_of(session)->rails;

    plait_lane_map_for_each (slot, failed) {
        rails &= ~sharing(session, slot, rails & ~connect_of(session)->live, false);
    }
    return rails;
}

/* Asks for enough of a wish to use each of its devices once, and for open lanes before others. */
void plait_rails_want(plait_session_t *session, plait_lane_map_t wish)
{
    plait_lane_map_t chosen = 0;

    for (unsigned count = 0;
         (wish & ~connect_of(session)->wanted) != 0 && count < session->ep->config->max_lanes;
         count++) {
        plait_lane_map_t open = wish & connect_of(session)->live;
        unsigned slot = (unsigned)__builtin_ctzll(open != 0 ? open : wish);

        chosen |= plait_lane_bit(slot);
        wish &= ~sharing(session, slot, wish, true);
    }
    if ((chosen & ~connect_of(session)->wanted) != 0) {
        connect_of(session)->wanted |= chosen;
        plait_record_send(session, PLAIT_RECORD_NEAR, 0, plait_change_stamp(session), chosen);
        plait_supervise_soon(session);
    }
}

bool plait_rails_on_near(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *lanes = plait_bytes_take(&body, sizeof *lanes);

    if (lanes != NULL && plait_change_is_current(session, frame->aux)) {
        connect_of(session)->wanted |= lanes->value;
        plait_supervise_soon(session);
    }
    return lanes != NULL;
}

void plait_rails_want_more(plait_session_t *session)
{
    if (!connect_of(session)->bulky) {
        connect_of(session)->bulky = true;
        plait_supervise_soon(session);
    }
}

const char *plait_rails_obstacle(const plait_session_t *session, const plait_iface_t *iface,
                                 plait_uct_device_t *remote)
{
    const plait_path_t *best = NULL;

    for (unsigned i = connect_of(session)->paths->count; i-- > 0;) {
        const plait_path_t *path = &connect_of(session)->paths->items[i];

        if (path->iface == iface && path->failures < FAILURES_OF_AN_OBSTACLE) {
            return NULL;
        }
        best = path->iface == iface ? path : best;
    }
    if (best == NULL) {
        return NULL;
    }
    *remote = plait_path_remote(session, best);
    return best->reason;
}
