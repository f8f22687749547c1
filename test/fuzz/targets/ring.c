/* The real shm transport, in a live session whose segment a peer scribbles on: its cells, its data
 * and its control words, in both directions. */
#include "core/proto/short.h"
#include "fuzz/scene.h"
#include "plugins/shm/shm.h"

#define RECENT 4 /* cells on either side of the reader */

/* The sanitizer cannot tell where a mapping ends. */
static void check_place(plait_uct_lane_t *lane, const uint8_t *data, size_t length)
{
    const shm_segment_t *segment = shm_lane_of(lane)->segment;

    FUZZ_CHECK(data >= (const uint8_t *)segment && data + length <= (const uint8_t *)(segment + 1));
}

static bool deliver(plait_uct_lane_t *lane, const uint8_t *data, size_t length)
{
    check_place(lane, data, length);
    return plait_proto_deliver(lane, data, length);
}

static unsigned deliver_frames(plait_uct_lane_t *lane, const plait_uct_frame_t *frames,
                               unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        check_place(lane, frames[i].data, frames[i].length);
    }
    return plait_proto_deliver_frames(lane, frames, count);
}

static void damage_in_place(uint8_t *start, size_t length)
{
    fuzz_damage(&(plait_packet_t){start, length, length});
}

static void scribble(const shm_lane_t *lane)
{
    shm_segment_t *segment = lane->segment;
    size_t side = lane->theirs != segment->sides;
    uint32_t number = lane->reader.next + (uint32_t)fuzz_below(2 * RECENT) - 2;
    shm_cell_t *cell = &segment->cells[side][number % SHM_CELLS];
    size_t offset = shm_header_line(cell->header) * SHM_LINE;
    size_t how = fuzz_below(9);

    if (how == 0) {
        damage_in_place((uint8_t *)&segment->sides[fuzz_below(2)].wish, 2 * sizeof(uint32_t));
    } else if (how == 1) {
        damage_in_place((uint8_t *)&segment->sides[side].consumed, sizeof(uint32_t));
    } else if (how == 2) {
        damage_in_place((uint8_t *)&segment->sides[side].mask, sizeof(uint32_t));
    } else if (how == 3) {
        uint32_t line = (uint32_t)fuzz_number(2);

        cell->header = shm_header(number, line, fuzz_number(2));
    } else if (how == 4) {
        damage_in_place((uint8_t *)&cell->header, sizeof cell->header);
    } else if (offset + 2 * (size_t)SHM_LINE <= sizeof segment->data[side]) {
        damage_in_place(segment->data[side] + offset, 2 * (size_t)SHM_LINE);
    } else {
        damage_in_place(cell->frame, sizeof cell->frame);
    }
}

static void disturb(const party_t *party)
{
    const plait_session_t *session = party->eps[0] != NULL ? party->eps[0]->session : NULL;
    plait_lane_t *lane = session != NULL && connect_of(session)->live != 0
                             ? connect_of(session)->slots[0].lane
                             : NULL;

    if (lane != NULL && fuzz_below(8) == 0) {
        /* Its unread frames are taken back, whatever they hold by now. */
        shutdown(shm_lane_of(lane->uct)->socket.fd, SHUT_RDWR);
    } else if (lane != NULL) {
        scribble(shm_lane_of(lane->uct));
    }
}

void fuzz_one(void)
{
    scene_open("shm", NULL);
    for (unsigned i = 0; i < 2; i++) {
        plait_uct_host_t *host = &plait_iface_find(scene.parties[i].worker, "shm")->host;

        host->deliver = deliver;
        host->deliver_frames = deliver_frames;
    }
    scene_link();
    while (fuzz_more()) {
        if (fuzz_below(4) == 0) {
            disturb(scene_party());
        } else {
            scene_step();
        }
    }
    scene_settle();
    scene_close();
}
