/* Doubts: moving work off a lane that has gone quiet, long before it is safe to close it. */
#ifndef PLAIT_CORE_CONNECT_DOUBT_H
#define PLAIT_CORE_CONNECT_DOUBT_H

#include "core/connect/session.h"

#define PLAIT_WATCH_NS (25 * PLAIT_MS)   /* between looks at a lane with data on its way */
#define PLAIT_RESEND_NS (250 * PLAIT_MS) /* outlasts a kernel's first retransmission */

/* When to look next at a session that has traffic. Each call takes one of the worker's turns. */
uint64_t plait_doubt_next_look(plait_session_t *session, uint64_t now);

/* Takes note of a live lane's health, and of whether it has `moved` anything since the last look.
 * Returns when to look again. */
uint64_t plait_doubt_observe(plait_lane_t *lane, const plait_uct_health_t *health, bool moved,
                             uint64_t now);

/* Acts on what has been observed of all the lanes. */
void plait_doubts_settle(plait_session_t *session);

/* Whether a lane holds work, so that the session counts as having traffic. */
bool plait_doubts_need_look(const plait_session_t *session);

/* link/'s hooks: an ACK frame that is a call or an answer, and a DOUBT record. */
void plait_doubt_on_ack(plait_lane_t *lane, const plait_frame_t *frame);
bool plait_doubt_on_record(plait_session_t *session, const plait_frame_t *frame,
                           plait_bytes_t body);

#endif
