/* Remote keys, and accesses with one: through records, by RDMA, and in memory mapped over shm. */
#include "fuzz/scene.h"

void fuzz_one(void)
{
    static const char *const keys[] = {"a key that is long enough", "a key that is long enough"};
    size_t style = fuzz_below(8);
    unsigned index = (unsigned)fuzz_below(SCENE_REGIONS);
    party_t *party = scene.parties;
    uint8_t bytes[PLAIT_MAX_FRAME];

    scene_open(style < 6 ? "wires" : "shm", style == 7 ? keys : NULL);
    scene_link();
    plait_bytes_t real = party_key(party->other, index);
    plait_packet_t packet = {memcpy(bytes, real.data, real.length), sizeof bytes, real.length};

    fuzz_damage_packet(&packet);
    uint8_t *key = fuzz_copy(bytes, packet.length);
    plait_status_t status =
        plait_rkey_unpack(party->eps[0], key, packet.length, &party->other->regions[index].rkey);

    free(key);
    if (status != PLAIT_OK) {
        fuzz_check_text(plait_last_error());
    }
    while (status == PLAIT_OK && fuzz_more()) {
        party_operate(party);
        scene_settle();
    }
    scene_close();
}
