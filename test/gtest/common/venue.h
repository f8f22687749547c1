/* Where the shared suites run: on loopback and the build's modules, unless PLAIT_TEST_ variables
 * say otherwise. docs/fault-tolerance.md describes them. */
#ifndef PLAIT_TEST_VENUE_H
#define PLAIT_TEST_VENUE_H

#include <string>
#include <vector>

struct Venue {
    std::vector<std::string> transports; /* empty for the usual ones */
    std::vector<std::string> settings;
    std::string modules; /* a folder, or empty */
    std::string devices;
    std::string target_devices;
    std::string listen_address;
    std::string target_namespace;
    unsigned patience; /* in seconds, or zero for the usual */
};

const Venue &venue();

/* Splits at commas and spaces. */
std::vector<std::string> words(const std::string &list, const char *separators = ", ");

#endif
