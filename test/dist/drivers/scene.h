/* What the manual's fragments take for granted: an endpoint, and a key to its peer's memory. */
#ifndef PLAIT_TEST_SCENE_H
#define PLAIT_TEST_SCENE_H

#include <plait/plait.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCENE_LENGTH ((size_t)1 << 20)

typedef struct scene {
    plait_worker_t *worker;
    plait_context_t *context;
    plait_ep_t *ep;
    plait_rkey_t *rkey;
    uint64_t remote;
} scene_t;

static inline void must(plait_status_t status)
{
    if (status < PLAIT_OK) {
        fprintf(stderr, "%s: %s\n", plait_status_string(status), plait_last_error());
        exit(1);
    }
}

/* The peer serves from a thread of its own, so that a fragment can simply wait. */
static inline scene_t set_scene(plait_event_callback_t on_event)
{
    static uint8_t memory[SCENE_LENGTH];
    const char *const settings[] = {"PLAIT_PROGRESS_THREAD=y", "PLAIT_TLS=tcp", NULL};
    const plait_context_params_t serving = PLAIT_INIT(serving, .settings = settings);
    const plait_region_params_t whole =
        PLAIT_INIT(whole, .address = memory, .length = sizeof(memory));
    plait_worker_info_t peer_info = {.size = sizeof(peer_info)};
    plait_region_info_t region_info = {.size = sizeof(region_info)};
    plait_context_t *peer_context;
    plait_worker_t *peer;
    plait_region_t *region;
    scene_t scene = {.remote = (uintptr_t)memory};
    plait_op_t op;

    must(plait_context_create(&serving, &peer_context));
    must(plait_worker_create(peer_context, NULL, &peer));
    must(plait_worker_query(peer, &peer_info));
    must(plait_region_map(peer_context, &whole, &region));
    must(plait_region_query(region, &region_info));

    const plait_ep_params_t params =
        PLAIT_INIT(params, .address = peer_info.address, .address_length = peer_info.address_length,
                   .on_event = on_event);
    must(plait_context_create(NULL, &scene.context));
    must(plait_worker_create(scene.context, NULL, &scene.worker));
    must(plait_ep_create(scene.worker, &params, &scene.ep));
    must(plait_rkey_unpack(scene.ep, region_info.key, region_info.key_length, &scene.rkey));
    plait_put(scene.ep, "", 1, scene.remote, scene.rkey, NULL, &op);
    must(plait_op_wait(scene.worker, &op));
    return scene;
}

#endif
