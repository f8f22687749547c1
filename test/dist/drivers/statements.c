/* Runs a fragment of the manual that is a few statements, and fails if any call in it failed. */
#include "scene.h"

int main(void)
{
    static uint8_t buffer[SCENE_LENGTH];
    const size_t length = sizeof(buffer);
    const scene_t scene = set_scene(NULL);
    plait_context_t *context = scene.context;
    plait_worker_t *worker = scene.worker;
    plait_ep_t *ep = scene.ep;
    plait_rkey_t *rkey = scene.rkey;
    const uint64_t remote = scene.remote;
    plait_op_t flush;

    {
#include FRAGMENT
    } must(*plait_last_error() == '\0' ? PLAIT_OK : PLAIT_ERR_INVALID);
    plait_ep_flush(scene.ep, NULL, &flush);
    must(plait_op_wait(scene.worker, &flush));
    return 0;
}
