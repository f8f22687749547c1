/* Link-local addresses, host names, NAT, firewalls, and hosts that cannot be told apart. */
#include "meeting.h"

#include <sys/mount.h>

namespace
{

/* The client is on host a, and the server on b. */
class networks : public HostsTest
{
protected:
    Meeting::Plan plan(const std::string &listen_at, const std::string &dial = "") const
    {
        b().enter();
        return {[this] { a().enter(); },
                {"PLAIT_NET_DEVICES=all", "PLAIT_LINGER=0", "PLAIT_PEER_TIMEOUT=600s"},
                listen_at,
                dial};
    }

    /* The client lets in only what belongs to its own connections. */
    void wall_in_client(const std::string &rejection) const
    {
        a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24");
        a().run("nft 'table inet wall { chain in { type filter hook input priority 0;"
                " tcp flags == syn counter " +
                rejection + "; }; }'");
    }

    void outlast_a_reset_while_busy(const std::string &rejection) const
    {
        wall_in_client(rejection);
        Meeting meeting(plan("10.0.0.2:0"));
        meeting.converse();
        until([&] {
            const bool tried = !contains(a().run("nft list ruleset"), "packets 0 ");
            b().enter();
            return tried;
        });
        meeting.converse();
        progress_for(20 * millisecond);

        meeting.client.stop();
        b().run("ss --kill --tcp dst 10.0.0.1");
        progress_for(800 * millisecond);
        EXPECT_EQ(PLAIT_OK, meeting.ep->failure) << meeting.ep->reason;
        EXPECT_EQ(0U, meeting.ep->info().live_lanes);
        meeting.client.resume();
        meeting.converse();
    }
};

TEST_F(networks, link_local_addresses_serve_by_worker_address_whichever_links_are_joined)
{
    const Host elsewhere;
    a().join(elsewhere, "astray", "fe80::3/64", "fe80::4/64");
    a().join(b(), "rail0", "fe80::1/64", "fe80::2/64");
    b().join(elsewhere, "spare", "fe80::5/64", "fe80::6/64");
    for (const Host *host : {&a(), &b()}) {
        host->run("ip -6 address flush tentative");
    }
    Meeting(plan("")).converse();
}

TEST_F(networks, a_listener_may_have_a_scoped_address)
{
    a().join(b(), "rail0", "fe80::1/64", "fe80::2/64");
    Meeting(plan("[fe80::2%rail0]:7000", "[fe80::2%rail0]:7000")).converse();
}

TEST_F(networks, a_link_local_address_without_its_interface_is_refused_with_the_form)
{
    plait_sockaddr_t address;
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_sockaddr_parse("[fe80::2]:7000", &address));
    EXPECT_HAS(plait_last_error(), "[fe80::1%eth0]:7000");
}

TEST_F(networks, a_name_with_both_kinds_of_address_works_where_only_ipv6_does)
{
    a().join(b(), "rail0", "fd00::1/64", "fd00::2/64");
    Meeting::Plan named = plan("*:7000", "Node-2.cluster:7000");
    named.enter = [this] {
        a().enter();
        cover("/etc");
        write_file(std::string("/etc/nsswitch.conf"), "hosts: files\n");
        write_file(std::string("/etc/host.conf"), "multi on\n");
        write_file(std::string("/etc/hosts"), "10.0.0.2 node-2.cluster\nfd00::2 node-2.cluster\n");
    };
    Meeting(named).converse();
}

TEST_F(networks, every_operation_works_behind_nat_also_after_the_mapping_has_changed)
{
    const Host router;
    const auto translate = [&](const std::string &ports) {
        router.run("nft 'flush ruleset; table ip nat { chain out { type nat hook postrouting"
                   " priority 100; oifname outer ip protocol tcp masquerade to :" +
                   ports + "; }; }'");
    };
    a().join(router, "inner", "192.168.0.2/24", "192.168.0.1/24");
    b().join(router, "outer", "10.0.0.2/24", "10.0.0.1/24");
    a().run("ip route add default via 192.168.0.1");
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    translate("2000-2099");
    b().run("nft 'table inet wall { chain in { type filter hook input priority 0; policy drop;"
            " tcp dport 7000 accept; }; }'");
    Meeting meeting(plan("*:7000", "10.0.0.2:7000"));
    meeting.converse();

    translate("3000-3099");
    b().run("ss --kill --tcp dst 10.0.0.1");
    meeting.converse();
    EXPECT_HAS(b().run("ss --tcp --numeric"), "10.0.0.1]:30");
}

TEST_F(networks, a_busy_client_behind_a_firewall_that_resets_is_not_dead)
{
    outlast_a_reset_while_busy("reject with tcp reset");
}

TEST_F(networks, a_busy_client_behind_a_firewall_that_rejects_is_not_dead)
{
    outlast_a_reset_while_busy("reject");
}

TEST_F(networks, a_server_notices_the_death_of_a_client_that_it_can_dial)
{
    a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24");
    Meeting meeting(plan("10.0.0.2:0"));
    meeting.converse();
    progress_for(100 * millisecond);
    meeting.client.kill();
    EXPECT_EQ(PLAIT_ERR_RESET, meeting.ep->wait_for_failure()) << meeting.ep->reason;
}

/* So are virtual machines that were restored from one snapshot. */
TEST_F(networks, hosts_that_seem_the_same_for_want_of_proc_still_meet)
{
    a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24");
    Child both([this](const Channel &) {
        cover("/proc");
        Meeting(plan("")).converse();
    });
    EXPECT_EQ(0, both.wait());
}

} // namespace
