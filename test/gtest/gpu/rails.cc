/* The fixture for steering; steering of host memory; and when the topology is read. */
#include "rails.h"

#include <unistd.h>

namespace
{

std::string rail(unsigned index)
{
    return "rail" + std::to_string(index);
}

std::unique_ptr<Node> start_node(const Host &host, const std::string &inside,
                                 const Settings &settings)
{
    auto node = std::make_unique<Node>(host, settings);
    if (!inside.empty()) {
        const Machine machine(inside);
        const char *tree = nullptr;
        must(plait_context_topology((*node)->context(), &tree));
    }
    return node;
}

} // namespace

void RailsTest::connect(const std::string &client_machine, const std::string &server_machine,
                        const Settings &settings)
{
    for (unsigned i = 0; i < rail_count; i++) {
        const std::string network = "10.0." + std::to_string(i);
        a().join(b(), rail(i), network + ".1/24", network + ".2/24");
    }
    start(client_machine, server_machine, settings);
}

void RailsTest::start(const std::string &client_machine, const std::string &server_machine,
                      const Settings &settings)
{
    client = start_node(a(), client_machine, settings);
    server = start_node(b(), server_machine, settings);
    link = std::make_unique<Link>(*client, *server, Way::wireup, "");
}

void RailsTest::transfer(Buffer from, Buffer to) const
{
    const Op receive = (*server)->recv(to);
    client->enter();
    must(outcome(link->out->send(from)));
    must(outcome(receive));
}

std::string RailsTest::rails_of(Buffer from, Buffer to) const
{
    const plait_ep_config_t *config = link->out->info().config;
    plait_counters_t before[PLAIT_MAX_LANES], after;
    std::string rails;

    for (unsigned i = 0; i < config->lane_count; i++) {
        must(plait_ep_counters(link->out->raw(), i, &before[i]));
    }
    transfer(from, to);
    for (unsigned i = 0; i < config->lane_count; i++) {
        const std::string here = config->lanes[i].local_device,
                          there = config->lanes[i].remote_device;
        must(plait_ep_counters(link->out->raw(), i, &after));
        if (after.bytes_sent - before[i].bytes_sent > 8 * KiB) {
            rails += here.empty()    ? "routed"
                     : here == there ? here.substr(4)
                                     : "(" + here.substr(4) + there.substr(4) + ")";
        }
    }
    return rails;
}

void RailsTest::expect_rails(const std::string &rails, Buffer from, Buffer to, Caller caller) const
{
    const uint64_t deadline = now() + default_patience;
    std::string used;

    while ((used = rails_of(from, to)) != rails) {
        if (now() > deadline) {
            give_up("rails " + used + " carry the data, and not " + rails, caller);
        }
    }
    for (unsigned i = 0; i < 3; i++) {
        if (rails.find(used = rails_of(from, to)) == std::string::npos) {
            give_up("the data strayed from rails " + rails + " to " + used, caller);
        }
    }
}

namespace
{

using namespace xml;
using host_steering = RailsTest;

TEST_F(host_steering, takes_the_nics_of_the_memorys_node)
{
    if (access("/sys/devices/system/node/node1", F_OK) == 0) {
        GTEST_SKIP() << "this needs all memory to be on node 0, and this machine has more nodes";
    }
    const std::string machine = node(0, root(nic("10:00.0", "rail1") + nic("11:00.0", "rail5"))) +
                                node(1, root(nic("20:00.0", "rail0") + nic("21:00.0", "rail2")));
    Bytes from(2 * MiB), to(from.size());
    connect(machine, machine);
    const Machine with_nodes(machine);

    expect_rails("15", from, to);
}

size_t gpus_seen(plait_context_t *context)
{
    auto info = sized<plait_gpu_info_t>();
    unsigned count = 0;
    while (plait_context_gpu(context, count, &info) == PLAIT_OK) {
        count++;
    }
    return count;
}

TEST(topology, is_not_read_while_there_is_no_choice_and_then_only_once)
{
    Bytes from(MiB), to(MiB);
    Pair pair(paths_named({"tcp4_wireup"})[0]);
    {
        const Machine first(node(0, "") + node(1, ""));
        const Op send = pair.to_target().send(from);
        finish(pair.target().recv(to));
        finish(send);
    }
    for (const std::string &gpus : {gpu("00:01.0"), gpu("00:01.0") + gpu("00:02.0")}) {
        const Machine later(node(0, root(gpus)), 1);
        EXPECT_EQ(1U, gpus_seen(pair.initiator().context()));
    }
}

} // namespace
