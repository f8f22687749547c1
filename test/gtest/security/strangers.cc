/* Whoever else comes to a port: other protocols, silence, other users, and names meant to deceive.
 */
#include "props.h"

#include <algorithm>
#include <list>
#include <sys/resource.h>

namespace
{

void expect_service(Peer &server, Listener &listener, const Settings &settings)
{
    Peer client(settings);
    Op send = client.connect(listener.sockaddr()).send({}, 3, PLAIT_OP_SYNC);

    server.accept(listener.next_request());
    finish(server.recv({}, 3));
    finish(send);
}

/* What scanners and misdirected clients say first, and packets that start well. */
std::vector<Bytes> openings()
{
    return {bytes_of("GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n"),
            bytes_of("SSH-2.0-OpenSSH_9.2\r\n"),
            bytes_of("\x16\x03\x01\x02") + pattern(512),
            pattern(64 * KiB),
            wire::packet(wire::hello, pattern(100), 9),
            wire::packet(wire::knock, pattern(100)),
            wire::packet(wire::knock, wire::introduction()),
            wire::packet(wire::challenge, wire::introduction()),
            wire::packet(wire::hello, wire::introduction())};
}

class strangers : public testing::TestWithParam<bool>
{
protected:
    KeyFile file;
    Settings settings = {"PLAIT_TLS=tcp", "PLAIT_LOG_LEVEL=warn", "PLAIT_PEER_TIMEOUT=1000s",
                         GetParam() ? file.setting() : "PLAIT_AUTH_KEY_FILE="};
};

INSTANTIATE_TEST_SUITE_P(with_key, strangers, testing::Bool(), testing::PrintToStringParamName());

TEST_P(strangers, other_protocols_leave_nothing_behind_but_a_line_a_second)
{
    Peer server(settings);
    Listener &listener = server.listen();
    Log log;
    const uint64_t start = now();
    const auto visit = [&] {
        for (const Bytes &opening : openings()) {
            RawSocket stranger(listener.sockaddr());

            stranger.send(opening);
            stranger.wait_for_end();
        }
        return std::make_pair(live_blocks(), open_descriptors());
    };
    const auto before = visit();

    for (unsigned round = 0; round < 30; round++) {
        EXPECT_EQ(before, visit());
    }
    const std::string lines = log.text();

    EXPECT_LE(std::count(lines.begin(), lines.end(), '\n'), 2 + (now() - start) / second);
    EXPECT_SAYS(lines, "refused a connection from 127.0.0.1:");
    EXPECT_TRUE(listener.requests.empty());
    expect_service(server, listener, settings);
}

TEST_P(strangers, a_trickle_of_bytes_does_not_extend_the_timeout)
{
    Peer server(settings + Settings{"PLAIT_PEER_TIMEOUT=100ms"});
    RawSocket stranger(server.listen().sockaddr());
    const Bytes endless = wire::packet(wire::hello, Bytes(8000));
    size_t sent = 0;

    for (; !stranger.has_ended(); sent++) {
        ASSERT_LT(sent + 1, endless.size());
        stranger.send({endless[sent]});
        progress_for(2 * millisecond);
    }
}

TEST_P(strangers, the_oldest_of_too_many_silent_ones_make_way)
{
    constexpr size_t limit = 1024;
    constexpr size_t excess = 50;
    rlimit files{};

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = 8 * limit;
    if (setrlimit(RLIMIT_NOFILE, &files) != 0) {
        GTEST_SKIP() << "it needs 8192 descriptors";
    }
    Peer server(settings);
    Listener &listener = server.listen();
    const unsigned before = open_descriptors();
    std::list<RawSocket> crowd;

    while (crowd.size() < limit + excess) {
        crowd.emplace_back(listener.sockaddr()).send(bytes_of("Plat"));
    }
    until([&] { return open_descriptors() == before + crowd.size() + limit; });
    crowd.front().wait_for_end();
    EXPECT_FALSE(crowd.back().has_ended());
    expect_service(server, listener, settings);
}

TEST_P(strangers, silent_ones_do_not_keep_all_descriptors_from_a_real_client)
{
    Child child([&](const Channel &parent) {
        Peer server(settings + Settings{"PLAIT_LOG_LEVEL=error"});
        Listener &listener = server.listen();
        const rlimit files = {64, 64};

        ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &files));
        parent.tell(buffer_of(listener.sockaddr()));
        server.accept(listener.next_request());
        finish(server.recv({}, 3));
        parent.hear();
    });
    plait_sockaddr_t where;
    std::list<RawSocket> crowd;

    copy(child.hear(), buffer_of(where));
    while (crowd.size() < 80) {
        crowd.emplace_back(where);
    }
    Peer client(settings);

    finish(client.connect(where).send({}, 3, PLAIT_OP_SYNC));
    child.tell();
    EXPECT_EQ(0, child.wait());
}

TEST(other_users, get_no_shared_memory_even_with_the_address_and_a_remote_key)
{
    if (Child([](const Channel &) { _exit(geteuid() != 0 || setuid(12345) != 0); }).wait() != 0) {
        GTEST_SKIP() << "changing the user needs root";
    }
    Log quiet;
    Peer owner({"PLAIT_TLS=shm,tcp"});
    Region region = owner.allocate(4 * KiB);
    const Bytes address = owner.address();
    Child child([&](const Channel &) {
        Peer local({"PLAIT_TLS=shm"});
        Peer either({"PLAIT_TLS=shm,tcp"});

        ASSERT_EQ(0, setuid(12345));
        Endpoint &refused = local.connect(address);
        Endpoint &served = either.connect(address);
        Key key = served.unpack(region);

        EXPECT_EQ(PLAIT_ERR_UNREACHABLE, wait(refused.send({}, 1, PLAIT_OP_SYNC)));
        refused.wait_for_failure();
        EXPECT_SAYS(refused.reason, "only with user 12345");
        EXPECT_EQ(nullptr, key.info().pointer);
        EXPECT_EQ(0U, wait(served.fetch_add(key, 1)));
    });

    EXPECT_EQ(0, child.wait());
    EXPECT_EQ(1U, region.word());
    EXPECT_EQ(0U, owner.traffic("shm").counters.bytes_received);
}

/* ---- Names ---- */

/* An escape sequence in 7 and 8 bits, a forged line, a reversal of direction, and bad UTF-8. */
Bytes deceit()
{
    return bytes_of("E\x1b[2J\xc2\x9b\n plait:%n\"\xe2\x80\xae\xff\r\x7f");
}

constexpr const char *disarmed = "E?[2J??? plait:%n\"??????";

Bytes deceitful_offer(const Bytes &transport)
{
    return wire::field(
        wire::offer, wire::field(wire::worker, wire::number(wire::Dial().from)) +
                         wire::field(wire::host, deceit()) +
                         wire::field(wire::transport, wire::number(65536, 4) + Bytes{10, 0}) +
                         wire::field(wire::name, transport) +
                         wire::field(wire::device, wire::number(5)) +
                         wire::field(wire::name, deceit()) + wire::field(wire::address, deceit()));
}

void expect_disarmed(const std::string &text)
{
    EXPECT_SAYS(text, disarmed);
    EXPECT_TRUE(std::all_of(text.begin(), text.end(), [](char c) {
        return c == '\n' || (c >= ' ' && c <= '~');
    })) << text;
}

TEST(peer_text, in_an_address_is_disarmed_in_errors_and_the_log)
{
    Log log;
    Peer worker({"PLAIT_TLS=tcp", "PLAIT_LOG_LEVEL=debug"});
    const Bytes secret = wire::field(wire::secret, Bytes(16));
    const Bytes foreign = wire::packet(1, secret + deceitful_offer(deceit()));
    auto params = sized<plait_ep_params_t>();
    plait_ep_t *none = nullptr;

    params.address = foreign.data();
    params.address_length = foreign.size();
    EXPECT_EQ(PLAIT_ERR_UNREACHABLE, plait_ep_create(worker.worker(), &params, &none));
    expect_disarmed(plait_last_error());

    Endpoint &ep = worker.connect(wire::packet(1, secret + deceitful_offer(bytes_of("tcp"))));

    EXPECT_NE(PLAIT_OK, wait(ep.send({}, 1, PLAIT_OP_SYNC)));
    ep.wait_for_failure();
    expect_disarmed(ep.reason);
    expect_disarmed(log.text());
}

TEST(peer_text, in_a_hello_is_disarmed_in_the_log_and_a_greeting_stays_out_of_it)
{
    for (const Bytes &transport : {deceit(), bytes_of("tcp")}) {
        Log log;
        Peer server({"PLAIT_TLS=tcp", "PLAIT_LOG_LEVEL=debug", "PLAIT_LINGER=0"});
        Listener &listener = server.listen();
        RawSocket client(listener.sockaddr());
        wire::Dial dial;

        listener.on_request = [&](plait_request_t *request) { server.accept(request); };
        client.send(wire::signed_packet(
            wire::hello, wire::field(wire::dial, dial.bytes()) + deceitful_offer(transport) +
                             wire::field(wire::origin, Bytes(18) + Bytes{1} + deceit()) +
                             wire::field(wire::greeting, bytes_of("password"))));
        dial.echo = wire::nonce_of(client.read_packet());
        client.send(wire::signed_packet(wire::confirm, wire::field(wire::dial, dial.bytes())) +
                    wire::frame(99, 1, {}));
        client.wait_for_end();
        expect_disarmed(log.text());
        EXPECT_EQ(std::string::npos, log.text().find("password"));
    }
}
} // namespace
