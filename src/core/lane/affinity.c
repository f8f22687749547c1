/* Choosing, among a session's lanes, those nearest to a buffer's memory. */
#include "core/topo/topo.h"

plait_lane_map_t plait_lanes_nearest(const plait_session_t *session, const plait_buffer_t *buffer,
                                     plait_lane_map_t candidates)
{
    (void)session;
    (void)buffer;
    return candidates;
}
