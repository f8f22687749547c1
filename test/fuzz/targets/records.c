/* Frames: damaged, replayed and out of place, in a live session with operations under way. */
#include "base/minmax.h"
#include "core/connect/session.h"
#include "fuzz/scene.h"

/* The peer's own offer as a newer one, damaged, so that the session moves under its live lanes. */
static void forge_offer(const plait_peer_t *peer, plait_packet_t *copy)
{
    static uint8_t storage[PLAIT_MAX_FRAME - sizeof(plait_frame_t)];
    plait_packet_t offer = plait_packet_begin(storage, sizeof storage, PLAIT_PACKET_ADDRESS);
    uint32_t generation = peer->generation + 1;

    plait_packet_add(&offer, PLAIT_FIELD_GENERATIONS, &generation, sizeof generation);
    memcpy(storage + offer.length, peer->offer, peer->offer_length);
    offer.length += peer->offer_length;
    fuzz_damage_packet(&offer);
    size_t length = plait_excess(offer.length, sizeof(plait_prefix_t));

    ((plait_frame_t *)copy->data)->type = PLAIT_RECORD_OFFER;
    memcpy(copy->data + sizeof(plait_frame_t), storage + sizeof(plait_prefix_t), length);
    copy->length = sizeof(plait_frame_t) + length;
}

/* No lane here stays silent for long enough to cause one. Lanes get the lowest incarnations. */
static void forge_doubt(plait_packet_t *copy)
{
    plait_frame_t *frame = (plait_frame_t *)copy->data;
    const plait_wire_doubt_t doubt = {fuzz_below(8), UINT64_MAX >> fuzz_below(64)};

    frame->type = PLAIT_RECORD_DOUBT;
    frame->flags = (uint8_t)fuzz_below(2);
    memcpy(frame + 1, &doubt, sizeof doubt);
    copy->length = sizeof *frame + sizeof doubt;
}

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
    if (how == 5 && to->base.owner->state == PLAIT_LANE_LIVE) {
        forge_offer(session->ep->peer, copy);
    } else if (how == 13 && to->base.owner->state == PLAIT_LANE_LIVE) {
        forge_doubt(copy);
    } else if (how % 4 == 1) {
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
    meddle_in_session(forge, NULL);
}
