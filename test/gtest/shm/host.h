/* A host that drives the shm module directly, in the core's place. */
#ifndef PLAIT_TEST_SHM_HOST_H
#define PLAIT_TEST_SHM_HOST_H

#include "plugins/shm/layout.h"

#include <functional>
#include <gtest/gtest.h>
#include <list>
#include <plait/uct.h>
#include <string>
#include <vector>

/* The host's end of a lane, with all that was reported on it. */
struct plait_lane {
    plait_uct_lane_t *uct = nullptr;
    std::vector<std::string> frames;
    size_t frame_limit = SIZE_MAX; /* past which `deliver` refuses */
    unsigned writables = 0;
    plait_status_t failure = PLAIT_OK;
    std::string reason;

    bool take(const uint8_t *data, size_t length);
    bool send(const std::string &frame);
    /* Sends frames made by pattern() until one is refused, and returns how many went. */
    unsigned fill(size_t size);
    std::vector<std::string> unread();
    void close(bool deliver);
    bool failed() const { return failure != PLAIT_OK; }
};

namespace shm_test
{

const plait_uct_ops_t &ops();

/* Bytes that depend on both arguments. */
std::string pattern(size_t size, unsigned seed);

class host : public plait_uct_host_t
{
public:
    explicit host(uint64_t budget = 1536 << 10, bool cross_read = true);
    host(const host &) = delete;
    ~host();

    /* Dials, and waits for `writable` without the peer's help. */
    plait_lane &connect(const plait_uct_device_t &peer);
    plait_status_t start_dial(const plait_uct_device_t &peer);
    /* Waits for one more lane to be accepted. */
    plait_lane &accept();

    unsigned poll_rings();
    unsigned poll_descriptors(int timeout_ms = 0);
    unsigned progress() { return poll_rings() + poll_descriptors(); }
    /* Makes progress until the condition holds; false after a long time. */
    bool until(const std::function<bool()> &condition);
    uint64_t arm();
    /* Makes progress until the iface allows an endless sleep. */
    bool settle();
    bool would_wake() const;

    plait_uct_iface_t *iface = nullptr;
    plait_uct_device_t device{};
    std::list<plait_lane> lanes;
    std::string logged;
    uint64_t clock = 1;
    bool accepting = true;

private:
    static host &of(plait_uct_host_t *base) { return *static_cast<host *>(base); }
    void set_reports();
    void set_services();
    plait_lane &adopt(plait_uct_lane_t *lane);

    plait_uct_value_t values_[2];
    int epoll_;
};

/* Two hosts with a lane between them. */
class linked : public ::testing::Test
{
protected:
    host a, b;
    plait_lane &out = a.connect(b.device);
    plait_lane &in = b.accept();
};

/* A connected socket to a host's listener, or -1. */
int raw_connect(const host &to);

/* The address of each lane's segment that this process has mapped. */
std::vector<shm_segment_t *> mapped_segments();

/* Runs `body` in a forked child, which exits with 0 if that returns true. */
pid_t spawn(const std::function<bool()> &body);
bool succeeded(pid_t child);

} // namespace shm_test

#endif
