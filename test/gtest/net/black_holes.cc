/* Paths that pass small packets and silently lose large ones. */
#include "common/log.h"
#include "hosts.h"

namespace
{

class black_hole : public EachWayTest
{
protected:
    static void narrow(const Host &host, const std::string &rails = "rail*", unsigned most = 1200)
    {
        host.run("nft 'table inet narrow { chain lose { type filter hook prerouting priority 0;"
                 " iifname \"" +
                 rails + "\" meta length > " + std::to_string(most) + " drop; }; }'");
    }

    void connect(const Settings &settings)
    {
        client = std::make_unique<Node>(a(), settings);
        server = std::make_unique<Node>(b(), settings);
        link = std::make_unique<Link>(*client, *server, GetParam(), "10.0.0.2:0");
    }

    /* The sides give up at about the same time, and the later is told so by the earlier. */
    void expect_verdict(size_t length)
    {
        connect(impatient);
        narrow(b());
        const Bytes sent = pattern(length);
        Bytes received(length);
        const Op receive = (*server)->recv(received);
        client->enter();
        const Op send = link->out->send(sent, 0, PLAIT_OP_SYNC);

        EXPECT_GT(PLAIT_OK, outcome(send));
        drive([&] { return link->out->failure != PLAIT_OK && link->back->failure != PLAIT_OK; });
        const Endpoint &first = link->out->failure == PLAIT_ERR_CLOSED ? *link->back : *link->out;
        EXPECT_EQ(PLAIT_ERR_TIMED_OUT, first.failure) << first.reason;
        EXPECT_NE(std::string::npos, first.reason.find("MTU")) << first.reason;
    }

    /* The packet that holds a side's offer is its largest, and does not reach `host`. */
    void expect_handshake_verdict(const Host &host, const Settings &settings)
    {
        narrow(host, "rail0", 260);
        const Node near(a(), settings);
        const Node far(b(), {"PLAIT_PEER_TIMEOUT=60s"});
        Listener &listener = far->listen("10.0.0.2:0");
        const Bytes address = far->address();
        listener.on_request = [&](plait_request_t *request) { far->accept(request); };
        const Endpoint &ep =
            GetParam() == Way::cm ? near->connect(listener.sockaddr()) : near->connect(address);

        EXPECT_EQ(PLAIT_ERR_TIMED_OUT, outcome(ep.send({})));
        EXPECT_NE(std::string::npos, std::string(ep.info().reason).find("MTU")) << ep.info().reason;
        host.run("nft delete table inet narrow");
    }

    void one_rail() const { a().join(b(), "rail0", "10.0.0.1/24", "10.0.0.2/24"); }

    const Settings impatient = {"PLAIT_PEER_TIMEOUT=500ms"};
    std::unique_ptr<Node> client;
    std::unique_ptr<Node> server;
    std::unique_ptr<Link> link;
};

using slow_black_hole = black_hole;
RUN_EACH_WAY(black_hole);
RUN_EACH_WAY(slow_black_hole);

TEST_P(black_hole, fails_a_message_with_the_mtu_as_the_cause)
{
    one_rail();
    expect_verdict(2000);
}

TEST_P(black_hole, fails_a_bulk_transfer_although_its_records_pass)
{
    lay_rails();
    expect_verdict(MiB);
}

TEST_P(slow_black_hole, on_two_rails_fails_a_message)
{
    lay_rails();
    expect_verdict(2000);
}

TEST_P(slow_black_hole, on_one_rail_fails_a_bulk_transfer)
{
    one_rail();
    expect_verdict(MiB);
}

TEST_P(slow_black_hole, on_the_best_rail_leaves_the_work_to_the_other)
{
    lay_rails();
    connect(impatient);
    narrow(b(), "rail0");

    for (const uint64_t end = now() + 3 * second; now() < end;) {
        for (const size_t length : {size_t{2000}, MiB}) {
            const Bytes sent = pattern(length);
            Bytes received(length);
            const Op receive = (*server)->recv(received);
            client->enter();
            ASSERT_EQ(PLAIT_OK, outcome(link->out->send(sent, 0, PLAIT_OP_SYNC)))
                << link->out->info().reason;
            ASSERT_EQ(PLAIT_OK, outcome(receive));
            EXPECT_BYTES(sent, received);
        }
    }
}

TEST_P(slow_black_hole, does_not_count_against_a_peer_that_is_busy)
{
    lay_rails();
    connect(impatient);
    narrow(b());
    const Bytes sent = pattern(2000);
    Bytes received(sent.size());
    client->enter();
    const Op send = link->out->send(sent, 0, PLAIT_OP_SYNC);

    for (const uint64_t end = now() + 2 * second; now() < end;) {
        plait_worker_progress((*client)->worker());
    }
    EXPECT_EQ(PLAIT_PENDING, send.status()) << link->out->reason;
    b().run("nft delete table inet narrow");
    EXPECT_EQ(PLAIT_OK, outcome((*server)->recv(received)));
    EXPECT_EQ(PLAIT_OK, outcome(send));
}

TEST_P(slow_black_hole, fails_a_first_handshake_whichever_way_it_is_lost)
{
    one_rail();
    expect_handshake_verdict(b(), {"PLAIT_PEER_TIMEOUT=2s"});
    if (GetParam() == Way::cm) {
        expect_handshake_verdict(a(), {"PLAIT_PEER_TIMEOUT=2s"});
    }
}

TEST_P(black_hole, is_named_if_time_runs_out_before_any_handshake_has_failed)
{
    one_rail();
    expect_handshake_verdict(b(), impatient);
}

TEST_P(slow_black_hole, is_not_taken_for_a_busy_peer_if_lanes_get_more_time_than_peers)
{
    const Log log;

    one_rail();
    expect_handshake_verdict(b(), impatient + Settings{"PLAIT_LANE_TIMEOUT=1s"});
    EXPECT_EQ(0U, log.count("it is busy"));
}

} // namespace
