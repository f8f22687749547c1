/* Gives each side its devices, and enters the target's network namespace. */
#include "site.h"

#include <cstring>
#include <fcntl.h>
#include <sched.h>

namespace
{

const std::string &target_namespace = venue().target_namespace;

/* This runs under C code, which an exception must not cross. */
void enter(int fd)
{
    if (fd < 0 || setns(fd, CLONE_NEWNET) != 0) {
        fprintf(stderr, "cannot enter PLAIT_TEST_TARGET_NETNS=%s: %s\n", target_namespace.c_str(),
                strerror(errno));
        _Exit(EXIT_FAILURE);
    }
}

int home_namespace()
{
    static const int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    return fd;
}

int away_namespace()
{
    static const std::string folder = target_namespace[0] == '/' ? "" : "/run/netns/";
    static const int fd = open((folder + target_namespace).c_str(), O_RDONLY | O_CLOEXEC);
    return fd;
}

bool is_away;

} // namespace

std::string site_devices(Side side)
{
    return side == Side::initiator ? venue().devices : venue().target_devices;
}

std::string site_device(Side side, unsigned rail)
{
    const std::vector<std::string> names = words(site_devices(side));
    return names[rail % names.size()];
}

std::vector<std::string> site_transports()
{
    /* Shared memory does not cross network namespaces. */
    const char *preset = target_namespace.empty() ? "tcp,shm" : "tcp";
    return venue().transports.empty() ? words(preset) : venue().transports;
}

AtSide::AtSide(Side side) : moved_(side == Side::target && !target_namespace.empty() && !is_away)
{
    if (moved_) {
        home_namespace();
        enter(away_namespace());
        is_away = true;
    }
}

AtSide::~AtSide()
{
    if (moved_) {
        enter(home_namespace());
        is_away = false;
    }
}
