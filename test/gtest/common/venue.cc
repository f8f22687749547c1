/* Reads the PLAIT_TEST_ variables. */
#include "venue.h"

#include <cstdlib>

namespace
{

std::string variable(const char *name, const std::string &fallback = "")
{
    const char *value = getenv(name);
    return value != nullptr && !words(value).empty() ? value : fallback;
}

Venue read_venue()
{
    const std::string devices = variable("PLAIT_TEST_DEVICES", "lo");
    const std::string host = variable("PLAIT_TEST_TARGET_HOST", "127.0.0.1");
    const bool bare_ipv6 = host.find(':') != std::string::npos && host[0] != '[';

    return {words(variable("PLAIT_TEST_TLS")),
            words(variable("PLAIT_TEST_SETTINGS"), " "),
            variable("PLAIT_TEST_PLUGIN_PATH"),
            devices,
            variable("PLAIT_TEST_TARGET_DEVICES", devices),
            bare_ipv6 ? "[" + host + "]:0" : host + ":0",
            variable("PLAIT_TEST_TARGET_NETNS"),
            static_cast<unsigned>(atoi(variable("PLAIT_TEST_PATIENCE").c_str()))};
}

} // namespace

/* main() calls this before it removes all PLAIT_ variables. */
const Venue &venue()
{
    static const Venue read = read_venue();
    return read;
}

std::vector<std::string> words(const std::string &list, const char *separators)
{
    std::vector<std::string> result;

    for (size_t start = 0; (start = list.find_first_not_of(separators, start)) != list.npos;) {
        const size_t end = list.find_first_of(separators, start);

        result.push_back(list.substr(start, end - start));
        start = end;
    }
    return result;
}
