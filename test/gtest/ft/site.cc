/* Reads the PLAIT_TEST_ variables, and enters the target's network namespace. */
#include "site.h"

#include <cstring>
#include <fcntl.h>
#include <sched.h>
#include <sstream>

namespace
{

std::string variable(const char *name, const std::string &fallback) noexcept
{
    const char *value = getenv(name);
    return value != nullptr && value[strspn(value, " ,")] != '\0' ? value : fallback;
}

/* These are read before main(), which removes all PLAIT_ variables. */
const std::string transports = variable("PLAIT_TEST_TLS", "");
const std::string devices = variable("PLAIT_TEST_DEVICES", "lo");
const std::string target_devices = variable("PLAIT_TEST_TARGET_DEVICES", devices);
const std::string target_host = variable("PLAIT_TEST_TARGET_HOST", "127.0.0.1");
const std::string target_namespace = variable("PLAIT_TEST_TARGET_NETNS", "");

std::vector<std::string> words(std::string list)
{
    std::vector<std::string> result;

    for (char &letter : list) {
        letter = letter == ',' ? ' ' : letter;
    }
    std::istringstream stream(list);
    for (std::string word; stream >> word;) {
        result.push_back(word);
    }
    return result;
}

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
    return side == Side::initiator ? devices : target_devices;
}

std::string site_device(Side side, unsigned rail)
{
    const std::vector<std::string> names = words(site_devices(side));
    return names[rail % names.size()];
}

std::string site_listen_address()
{
    const bool bare_ipv6 = target_host.find(':') != std::string::npos && target_host[0] != '[';
    return bare_ipv6 ? "[" + target_host + "]:0" : target_host + ":0";
}

std::vector<std::string> site_transports()
{
    /* Shared memory does not cross network namespaces. */
    const char *preset = target_namespace.empty() ? "tcp,shm" : "tcp";
    return words(transports.empty() ? preset : transports);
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
