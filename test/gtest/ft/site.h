/* The network that the suites run on: loopback, unless PLAIT_TEST_ variables name another. */
#ifndef PLAIT_TEST_FT_SITE_H
#define PLAIT_TEST_FT_SITE_H

#include "common/venue.h"
#include "faults.h"

/* The side's devices, separated by commas, and the one under a rail. */
std::string site_devices(Side side);
std::string site_device(Side side, unsigned rail);
/* The transports to test. */
std::vector<std::string> site_transports();

/* While it exists, the thread is in the side's network namespace. */
class AtSide
{
public:
    explicit AtSide(Side side);
    AtSide(const AtSide &) = delete;
    ~AtSide();

private:
    bool moved_;
};

#endif
