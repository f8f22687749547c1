/* Makes network namespaces, runs the system's tools in them, and drives the peers that live there.
 */
#include "hosts.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

namespace
{

std::vector<const Node *> nodes;

bool write_file(const char *path, const std::string &text)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const bool written = fd >= 0 && write(fd, text.data(), text.size()) > 0;
    close(fd);
    return written;
}

bool become_root_of_a_user_namespace()
{
    const std::string user = "0 " + std::to_string(geteuid()) + " 1";
    const std::string group = "0 " + std::to_string(getegid()) + " 1";
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/uid_map", user) &&
           write_file("/proc/self/gid_map", group);
}

bool shell(const std::string &commands, std::string *output)
{
    const std::string script = "exec 2>&1; set -e; PATH=$PATH:/usr/sbin:/sbin\n" + commands;
    FILE *pipe = popen(script.c_str(), "re");
    char chunk[4096];
    while (pipe != nullptr && fgets(chunk, sizeof(chunk), pipe) != nullptr) {
        *output += chunk;
    }
    return pipe != nullptr && pclose(pipe) == 0;
}

/* Leaves the machine's own network for good. Returns what is in the way, or nothing. */
std::string prepare()
{
    if (unshare(CLONE_NEWNET) != 0 && !become_root_of_a_user_namespace()) {
        return std::string("network namespaces are not allowed here: ") + strerror(errno);
    }
    std::string output;
    if (!shell("ip link add type veth; nft add table inet trial", &output)) {
        return "needs iproute2 and nftables, and a kernel that allows them: " + output;
    }
    return "";
}

std::string add_address(const std::string &device, const std::string &address)
{
    const bool v6 = address.find(':') != std::string::npos;
    return "ip address add " + address + " dev " + device + (v6 ? " nodad" : "") +
           "; ip link set " + device + " up";
}

/* Until a kernel thread has noticed the carrier, a device drops all. An ARP request that is lost
 * then costs a second. */
std::string await_carrier(const std::string &device)
{
    return "tries=0; until ip link show " + device +
           " | grep -q 'state UP'; do [ $((tries += 1)) -lt 3000 ]; sleep 0.01; done";
}

} // namespace

/* The descriptor is left to child processes, so that `ip` can name the namespace by it. */
Host::Host() : fd_(unshare(CLONE_NEWNET) == 0 ? open("/proc/thread-self/ns/net", O_RDONLY) : -1)
{
    run("ip link set lo up");
}

Host::~Host()
{
    close(fd_);
}

void Host::enter() const
{
    if (setns(fd_, CLONE_NEWNET) != 0) {
        give_up(std::string("cannot enter a network namespace: ") + strerror(errno));
    }
}

std::string Host::run(const std::string &commands, Caller caller) const
{
    std::string output;
    enter();
    if (!shell(commands, &output)) {
        give_up(commands + "\nfailed: " + output, caller);
    }
    return output;
}

/* With equal indexes at its two ends, a veth pair reports a lost carrier up to a second late. */
void Host::join(const Host &other, const std::string &device, const std::string &here,
                const std::string &there) const
{
    static unsigned index = 10000;
    index += 2;
    run("ip link add " + device + " index " + std::to_string(index) + " type veth peer " + device +
        " index " + std::to_string(index + 1) + " netns /proc/self/fd/" +
        std::to_string(other.fd_) + "; " + add_address(device, here));
    other.run(add_address(device, there) + "; " + await_carrier(device));
    run(await_carrier(device));
}

Node::Node(const Host &host, const Settings &settings) : host_(host)
{
    host.enter();
    peer_ = std::make_unique<Peer>(Settings{"PLAIT_NET_DEVICES=all", "PLAIT_LINGER=0"} + settings);
    peer_->pause();
    nodes.push_back(this);
}

Node::~Node()
{
    nodes.erase(std::find(nodes.begin(), nodes.end(), this));
    host_.enter();
}

Peer *Node::operator->() const
{
    host_.enter();
    return peer_.get();
}

void drive(const std::function<bool()> &condition, Caller caller)
{
    until(
        [&] {
            for (const Node *node : nodes) {
                plait_worker_progress((*node)->worker());
            }
            return condition();
        },
        default_patience, caller);
}

void drive_for(uint64_t duration)
{
    drive(passing_of(duration));
}

plait_status_t outcome(const Op &op, Caller caller)
{
    drive([&] { return !op.pending(); }, caller);
    return op.status();
}

unsigned lane_over(const Endpoint &ep, const std::string &device, Caller caller)
{
    const plait_ep_config_t *config = ep.info().config;
    for (unsigned lane = 0; lane < config->lane_count; lane++) {
        if (device == config->lanes[lane].local_device) {
            return lane;
        }
    }
    give_up("the endpoint has no lane over " + device, caller);
}

bool is_sound(const Endpoint &ep, const std::string &device)
{
    const plait_ep_info_t info = ep.info();
    return ((info.live_lanes & ~info.suspect_lanes) >> lane_over(ep, device) & 1) != 0;
}

uint64_t bytes_over(const Endpoint &ep, const std::string &device)
{
    plait_counters_t counters{};
    must(plait_ep_counters(ep.raw(), lane_over(ep, device), &counters));
    return counters.bytes_sent;
}

void PrintTo(Way way, std::ostream *out)
{
    *out << (way == Way::cm ? "cm" : "wireup");
}

Link::Link(const Node &client, const Node &server, Way way, const std::string &listen_at,
           const std::string &dial)
    : client(client), server(server)
{
    if (way == Way::wireup) {
        const Bytes client_address = client->address();
        const Bytes server_address = server->address();
        out = &client->connect(server_address);
        back = &server->connect(client_address);
    } else {
        Listener &listener = server->listen(listen_at);
        out = &client->connect(dial.empty() ? listener.sockaddr() : sockaddr_of(dial));
        drive([&] { return !listener.requests.empty(); });
        back = &server->accept(listener.next_request());
    }

    Bytes word = pattern(8);
    const Op receive = server->recv(word);
    client.enter();
    const Op send = out->send(word);
    must(outcome(receive));
    must(outcome(send));
}

void HostsTest::SetUp()
{
    static const std::string obstacle = prepare();
    if (!obstacle.empty()) {
        GTEST_SKIP() << obstacle;
    }
    a_ = std::make_unique<Host>();
    b_ = std::make_unique<Host>();
}

void HostsTest::lay_rails() const
{
    a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24");
    a().join(b(), "rail1", "10.0.1.1/24", "10.0.1.2/24");
}

void HostsTest::cut(const std::string &rail) const
{
    a().run("ip link set " + rail + " down");
}

void HostsTest::drop(const Host &host, const std::string &rail)
{
    host.run("nft 'table inet " + rail + " { chain lose { type filter hook prerouting priority 0;" +
             " iifname " + rail + " drop; }; }'");
}

void HostsTest::reset(const std::string &address) const
{
    a().run("ss --kill --tcp dst " + address);
}

void HostsTest::mend(const std::string &rail) const
{
    const std::string forget = "nft 'add table inet " + rail + "; delete table inet " + rail + "'";
    a().run("ip link set " + rail + " up; " + forget);
    b().run(forget);
}
