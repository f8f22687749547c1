/* Endless traffic of every kind, both ways, checked for loss, repeats, order and content. */
#ifndef PLAIT_TEST_NET_TRAFFIC_H
#define PLAIT_TEST_NET_TRAFFIC_H

#include "hosts.h"

class Traffic
{
public:
    explicit Traffic(const Link &link);
    ~Traffic();

    /* Keeps several rounds of operations in flight until `condition` holds, and leaves them so. */
    void until(const std::function<bool()> &condition, Caller caller = Caller());
    /* Goes on until more rounds have ended in each direction than were in flight. */
    void advance(Caller caller = Caller());
    /* Goes on until both ends find the lane over `device` sound, and bulk data has crossed it. */
    void use(const std::string &device, Caller caller = Caller());
    /* Lets what is in flight end, and checks the totals. */
    void finish(Caller caller = Caller());
    /* Waits for both endpoints to fail, and checks that all that they had sent has ended. */
    void expect_failure(plait_status_t status);

private:
    class Flow;
    const Link &link_;
    std::unique_ptr<Flow> out_;
    std::unique_ptr<Flow> back_;
};

#endif
