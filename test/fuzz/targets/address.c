/* Worker addresses, and the choice of lanes, the dials and the messages that come of one. */
#include "fuzz/scene.h"

static void describe(plait_ep_t *ep)
{
    plait_ep_info_t info = {.size = sizeof info};
    char text[512];

    FUZZ_CHECK(plait_ep_query(ep, &info) == PLAIT_OK);
    FUZZ_CHECK(info.config->lane_count > 0 && info.config->lane_count <= PLAIT_MAX_LANES);
    plait_ep_config_print(info.config, text, sizeof text);
    for (const char *at = text; *at != '\0'; at++) {
        FUZZ_CHECK(*at == '\n' || (*at >= ' ' && *at <= '~'));
    }
}

void fuzz_one(void)
{
    party_t *party = scene.parties;
    uint8_t bytes[PLAIT_MAX_FRAME];

    scene_open("wires", NULL);
    plait_ep_params_t params = scene_address_of(party->other);
    plait_packet_t packet = {memcpy(bytes, params.address, params.address_length), sizeof bytes,
                             params.address_length};

    do {
        fuzz_damage_packet(&packet);
    } while (fuzz_flag());
    uint8_t *address = fuzz_copy(bytes, packet.length);
    plait_status_t status =
        scene_connect(party, party->worker,
                      (plait_ep_params_t){.address = address, .address_length = packet.length});

    free(address);
    if (status == PLAIT_OK) {
        describe(party->eps[0]);
        (void)plait_tag_send(party->eps[0], NULL, 0, 0, NULL, NULL);
        for (unsigned steps = 0; steps < 8 && fuzz_more(); steps++) {
            scene_step();
        }
        scene_settle();
    } else {
        fuzz_check_text(plait_last_error());
    }
    scene_close();
}
