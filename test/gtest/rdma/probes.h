/* What the RDMA tests look at: lanes by name, their counters, and the log. */
#ifndef PLAIT_TEST_RDMA_PROBES_H
#define PLAIT_TEST_RDMA_PROBES_H

#include "connect/traffic.h"

#include <sys/resource.h>

/* Whether a lane of the transport is live and not suspect, on the device if one is named. */
bool is_sound(const Endpoint &endpoint, const std::string &transport,
              const std::string &device = "");
/* What such lanes have sent and received. */
uint64_t bytes_over(const Endpoint &endpoint, const std::string &transport,
                    const std::string &device = "");

Region map_direct(const Peer &peer, Buffer memory);

/* The setting for a key file, which lasts as long as the process. */
std::string key_setting(const std::string &key);

/* Keeps what this process writes to standard error. */
class Log
{
public:
    Log();
    Log(const Log &) = delete;
    ~Log();

    std::string text() const;
    /* The lines that contain this. */
    unsigned count(const std::string &part) const;

private:
    int file_;
    int original_;
};

/* Lowers ulimit -l for as long as it exists. */
class Memlock
{
public:
    explicit Memlock(size_t limit);
    Memlock(const Memlock &) = delete;
    ~Memlock() { setrlimit(RLIMIT_MEMLOCK, &original_); }

private:
    rlimit original_{};
};

#endif
