/* Two hosts with many rails, for seeing from the lanes' counters where bulk data goes. */
#ifndef PLAIT_TEST_GPU_RAILS_H
#define PLAIT_TEST_GPU_RAILS_H

#include "machine.h"
#include "net/hosts.h"

class RailsTest : public HostsTest
{
protected:
    /* More than PLAIT_MAX_LANES opens unasked: rail0 to rail5. */
    static constexpr unsigned rail_count = 6;

    /* Each side gets its own machine; with an empty one, the topology is left unread. */
    void connect(const std::string &client_machine, const std::string &server_machine,
                 const Settings &settings = {});
    /* Likewise, once the hosts are wired in some other way. */
    void start(const std::string &client_machine, const std::string &server_machine,
               const Settings &settings = {});
    void transfer(Buffer from, Buffer to) const;
    /* The lanes that carry a transfer: "35" for rail3 and rail5, and "(01)" for rail0 to rail1. */
    std::string rails_of(Buffer from, Buffer to) const;
    /* Repeats a transfer until, its lanes being open, only these rails carry it, and keep to that.
     */
    void expect_rails(const std::string &rails, Buffer from, Buffer to,
                      Caller caller = Caller()) const;

    std::unique_ptr<Node> client;
    std::unique_ptr<Node> server;
    std::unique_ptr<Link> link;
};

#endif
