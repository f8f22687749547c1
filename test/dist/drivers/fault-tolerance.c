/* Breaks a lane under the event callback that the page shows, which must then print. */
#include "scene.h"

static unsigned printed;

#define printf(...) (printed++, printf(__VA_ARGS__))
#include FRAGMENT

int main(void)
{
    const scene_t scene = set_scene(on_event);

    for (int fd = 3; fd < 1024; fd++) {
        plait_sockaddr_t peer;
        socklen_t size = sizeof(peer);

        if (getpeername(fd, &peer.any, &size) == 0 && peer.any.sa_family != AF_UNIX) {
            shutdown(fd, SHUT_RDWR);
        }
    }
    while (printed == 0) {
        plait_worker_wait(scene.worker, 100);
        plait_worker_progress(scene.worker);
    }
    return 0;
}
