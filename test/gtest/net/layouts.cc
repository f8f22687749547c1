/* Networks as they are found: two rails, a dead path, IPv6 alone, NAT, and container hosts. */
#include "traffic.h"

namespace
{

using layouts = EachWayTest;
using configurations = HostsTest;
using nat = HostsTest;
RUN_EACH_WAY(layouts);

void exchange(const Link &link)
{
    Traffic traffic(link);
    traffic.advance();
    traffic.finish();
}

void expect_equal_configurations(const Endpoint &one, const Endpoint &other)
{
    char difference[200] = "";
    EXPECT_TRUE(plait_ep_config_equal(one.info().config, other.info().config, difference,
                                      sizeof(difference)))
        << difference;
}

/* Each node is the CM's client once, and the listener is on `rail`. */
void expect_one_configuration(const Node &one, const Node &other, const std::string &rail)
{
    const Link wireup(one, other, Way::wireup, "");
    const Link forth(one, other, Way::cm, "10.0." + rail + ".2:0");
    const Link reverse(other, one, Way::cm, "10.0." + rail + ".1:0");
    for (const Link *link : {&wireup, &forth, &reverse}) {
        exchange(*link);
    }

    EXPECT_NE(lane_over(*wireup.out, "rail0"), lane_over(*wireup.out, "rail1"));
    expect_equal_configurations(*wireup.out, *forth.out);
    expect_equal_configurations(*wireup.out, *reverse.back);
    expect_equal_configurations(*wireup.back, *forth.back);
    expect_equal_configurations(*wireup.back, *reverse.out);
}

TEST_F(configurations, are_equal_by_cm_and_by_wireup_on_two_rails)
{
    lay_rails();
    expect_one_configuration(Node(a()), Node(b()), "0");
    expect_one_configuration(Node(a()), Node(b()), "1");
}

TEST_F(configurations, are_equal_by_cm_and_by_wireup_when_the_best_path_is_dead)
{
    lay_rails();
    drop(a(), "rail0");
    drop(b(), "rail0");
    expect_one_configuration(Node(a()), Node(b()), "1");
}

/* The rails are shaped, so that neither can carry all that is offered. */
TEST_P(layouts, bulk_data_spreads_over_both_rails)
{
    lay_rails();
    a().run("for rail in rail0 rail1; do\n"
            "tc qdisc add dev $rail root tbf rate 200mbit burst 128k latency 20ms; done");
    const Node client(a());
    const Node server(b());
    const Link link(client, server, GetParam(), "10.0.0.2:0");
    const Bytes sent = pattern(16 * MiB);
    Bytes received(sent.size());

    const Op receive = server->recv(received);
    client.enter();
    const Op send = link.out->send(sent);
    ASSERT_EQ(PLAIT_OK, outcome(receive));
    EXPECT_BYTES(sent, received);
    EXPECT_GT(bytes_over(*link.out, "rail0"), sent.size() / 5);
    EXPECT_GT(bytes_over(*link.out, "rail1"), sent.size() / 5);
}

TEST_P(layouts, ipv6_alone_gives_two_rails_and_failover)
{
    a().join(b(), "rail0", "fd00:0::1/64", "fd00:0::2/64");
    a().join(b(), "rail1", "fd00:1::1/64", "fd00:1::2/64");
    const Node client(a());
    const Node server(b());
    const Link link(client, server, GetParam(), "[fd00::2]:0");
    Traffic traffic(link);

    traffic.use("rail0");
    traffic.use("rail1");
    cut("rail0");
    traffic.advance();
    traffic.finish();
}

TEST_F(configurations, a_scoped_address_reaches_a_host_that_has_no_other)
{
    a().join(b(), "rail0", "fe80::1/64", "fe80::2/64");
    const Node client(a());
    const Node server(b());

    exchange(Link(client, server, Way::cm, "*:7000", "[fe80::2%rail0]:7000"));
}

TEST_P(layouts, hosts_in_different_subnets_meet_through_a_router)
{
    const Host router;
    a().join(router, "left", "10.1.0.2/24", "10.1.0.1/24");
    b().join(router, "right", "10.2.0.2/24", "10.2.0.1/24");
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    a().run("ip route add default via 10.1.0.1");
    b().run("ip route add default via 10.2.0.1");
    const Node client(a());
    const Node server(b());

    exchange(Link(client, server, GetParam(), "10.2.0.2:0"));
}

/* Both workers take one port, so a dial to the peer's docker0 reaches the dialler itself. */
TEST_P(layouts, container_hosts_connect_despite_equal_bridges_and_300_veths)
{
    for (const Host *host : {&a(), &b()}) {
        host->run("ip link add docker0 up type bridge\n"
                  "ip address add 172.17.0.1/16 dev docker0\n"
                  "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6\n"
                  "for n in $(seq 150); do\n"
                  "  echo link add idle$n up type veth peer other$n\n"
                  "  echo link set other$n up\n"
                  "done | ip -batch -\n"
                  "ip link set idle1 master docker0");
    }
    a().run("ip address add 10.244.0.0/32 dev idle2");
    b().run("ip address add 10.244.1.0/32 dev idle2");
    a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24");
    const Node client(a(), {"PLAIT_TCP_PORT=7001"});
    const Node server(b(), {"PLAIT_TCP_PORT=7001"});
    const Link link(client, server, GetParam(), "10.0.0.2:0");

    exchange(link);
    EXPECT_EQ(server->info().id, link.out->info().peer_id);
    EXPECT_TRUE(is_sound(*link.out, "rail0"));
    EXPECT_FALSE(is_sound(*link.out, "docker0"));
}

TEST_F(nat, a_hidden_client_works_and_redials_through_one_open_port)
{
    const Host router;
    a().join(router, "inner", "192.168.0.2/24", "192.168.0.1/24");
    b().join(router, "outer", "10.0.0.2/24", "10.0.0.1/24");
    a().run("ip route add default via 192.168.0.1");
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward\n"
               "nft 'table ip nat { chain out { type nat hook postrouting priority 100;"
               " oifname outer masquerade; }; }'");
    b().run("nft 'table inet wall { chain in { type filter hook input priority 0; policy drop;"
            " tcp dport 7000 accept; }; }'");
    const Node client(a());
    const Node server(b());
    const Link link(client, server, Way::cm, "*:7000", "10.0.0.2:7000");
    Traffic traffic(link);

    traffic.advance();
    EXPECT_EQ(0u, text_of(link.back->info().peer_sockaddr).find("10.0.0.1:"));
    for (unsigned outages = 1; outages <= 2; outages++) {
        cut("inner");
        traffic.until([&] { return link.out->counters().failovers >= outages; });
        a().run("ip link set inner up; ip route add default via 192.168.0.1");
        traffic.advance();
    }
    traffic.finish();
}

} // namespace
