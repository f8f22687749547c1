/* Frames: damaged, replayed and out of place, in a live session with operations under way. */
#include "core/session/session.h"
#include "fuzz/scene.h"

static void forge(wires_lane_t *to, const wires_unit_t *unit, plait_packet_t *copy)
{
    const plait_session_t *session = to->base.owner->session;
    plait_frame_t *frame = (plait_frame_t *)copy->data;
    size_t how = fuzz_below(16);

    (void)unit;
    if (how > 1 && to->base.owner->state == PLAIT_LANE_LIVE) {
        frame->seq = (uint32_t)session->records.executed + 1;
        frame->ack = (uint32_t)session->records.acked;
    }
    if (how % 4 == 1) {
        frame->type = (uint8_t)fuzz_below(PLAIT_FRAME_TYPES);
    } else if (how % 4 == 2) {
        frame->flags = (uint8_t)fuzz_below(32);
    }
    if (how == 3 || how == 4) {
        size_t more = 1 + fuzz_below(64);

        memset(copy->data + copy->length, 0, more);
        copy->length += more;
    } else if (how >= 6) {
        fuzz_damage(copy);
    }
    if (how != 15) {
        frame->length = (uint32_t)copy->length;
    }
}

void fuzz_one(void)
{
    scene_open("wires", NULL);
    meddle_start(false, forge);
    scene_link();
    while (fuzz_more()) {
        if (fuzz_below(4) == 0) {
            meddle_step();
        } else {
            scene_step();
        }
    }
    scene_settle();
    scene_close();
    meddle_stop();
}
