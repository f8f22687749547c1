/* The machine's PCIe topology, and the choice of lanes by it. */
#ifndef PLAIT_CORE_TOPO_H
#define PLAIT_CORE_TOPO_H

#include "core/session/session.h"

/* lane/affinity.c */

/* Those of the candidate slots whose local device is nearest to the buffer's memory, chosen within
 * each transport. All of them when nothing is known or it makes no difference. */
plait_lane_map_t plait_lanes_nearest(const plait_session_t *session, const plait_buffer_t *buffer,
                                     plait_lane_map_t candidates);

#endif
