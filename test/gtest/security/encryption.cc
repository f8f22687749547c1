/* Encrypted lanes against OpenSSL's own TLS, and against peers that would rather do without. */
#include "tls_socket.h"

#include <algorithm>
#include <atomic>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <thread>

namespace
{

constexpr unsigned nop_frame = 14;

const Settings encrypting = {"PLAIT_ENCRYPT=y", "PLAIT_TLS=tcp", "PLAIT_MAX_LANES=1",
                             "PLAIT_LINGER=0",  "PLAIT_YIELD=n", "PLAIT_LOG_LEVEL=error"};

Bytes what_has_come(const RawSocket &socket)
{
    Bytes bytes(64 * KiB);

    bytes.resize(std::max<ssize_t>(0, recv(socket.fd(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
    return bytes;
}

/* The address, leading to `port` in place of `real`. */
Bytes diverted(Bytes address, const RawPort &port, plait_sockaddr_t &real)
{
    const Bytes device =
        wire::field_in(wire::packet(0, wire::field_in(address, wire::offer)), wire::address);

    real = port.sockaddr();
    real.v4.sin_port = wire::number_at(device, 0, 2);
    std::copy_n(wire::number(port.sockaddr().v4.sin_port, 2).begin(), 2,
                std::search(address.begin(), address.end(), device.begin(), device.end()));
    return address;
}

class encryption : public testing::Test
{
protected:
    encryption()
    {
        listener.on_request = [this](plait_request_t *request) {
            requests++;
            accepted = &server.accept(request);
        };
    }

    static void shake_hands(const TlsSocket &tls)
    {
        const Bytes key = tls.bind(Bytes(16));
        wire::Dial dial;

        tls.send(wire::signed_packet(wire::hello, wire::introduction(), key));
        const Bytes accept = tls.read_packet();

        EXPECT_BYTES(wire::sign({accept.begin(), accept.end() - 20}, key), accept);
        dial.echo = wire::nonce_of(accept);
        tls.send(wire::signed_packet(wire::confirm, wire::field(wire::dial, dial.bytes()), key));
    }

    /* Begins a key exchange, and leaves. Returns whether it was refused. */
    static bool make_noise(const plait_sockaddr_t &where,
                           const Bytes &secure = wire::packet(wire::secure, {}))
    {
        const RawSocket socket(where);

        socket.send(secure);
        shutdown(socket.fd(), SHUT_WR);
        until([&] {
            uint8_t byte;

            return recv(socket.fd(), &byte, 1, MSG_DONTWAIT | MSG_PEEK) >= 0 || errno != EAGAIN;
        });
        return !what_has_come(socket).empty();
    }

    void expect_a_real_client_to_get_through()
    {
        Peer client(encrypting);
        const Op send = client.connect(listener.sockaddr()).send({}, 9, PLAIT_OP_SYNC);

        finish(server.recv({}, 9));
        finish(send);
    }

    Log log;
    Peer server{encrypting + Settings{"PLAIT_LOG_LEVEL=warn"}};
    Listener &listener = server.listen();
    Endpoint *accepted = nullptr;
    unsigned requests = 0;
    const Bytes plain_hello = wire::signed_packet(wire::hello, wire::introduction());
};

TEST(busy_acceptor, finishes_a_handshake_though_its_timeout_passes_between_any_two_of_its_calls)
{
    Peer client(encrypting + Settings{"PLAIT_PEER_TIMEOUT=1000s"});
    Peer server(encrypting + Settings{"PLAIT_PEER_TIMEOUT=20ms"});

    server.pause();
    Endpoint &out = client.connect(server.address());
    const Op send = out.send({}, 9);
    const Op flush = out.flush();

    for (unsigned call = 0; call < 100 && flush.pending(); call++) {
        until(passing_of(40 * millisecond));
        plait_worker_progress(server.worker());
    }
    EXPECT_EQ(PLAIT_OK, flush.status());
    server.resume();
}

TEST_F(encryption, a_lane_is_tls_1_3_with_an_ephemeral_key_as_openssl_reads_and_writes_it)
{
    const RawSocket socket(listener.sockaddr());
    const TlsSocket tls(socket, true);
    const Bytes sent = pattern(5000);
    Bytes received(sent.size());

    EXPECT_EQ(TLS1_3_VERSION, SSL_version(tls.ssl()));
    EXPECT_STREQ("TLS_AES_128_GCM_SHA256", SSL_get_cipher(tls.ssl()));
    EXPECT_EQ(NID_X25519, SSL_get_negotiated_group(tls.ssl()));
    SSL_set_block_padding(tls.ssl(), 512);
    shake_hands(tls);
    tls.send(wire::frame(wire::tag, 1, wire::number(7) + sent));
    finish(server.recv(received, 7));
    EXPECT_BYTES(sent, received);

    finish(accepted->send(sent, 8));
    EXPECT_BYTES(wire::number(8) + sent,
                 Buffer(tls.read_frame(wire::tag)).part(16, 8 + sent.size()));
    EXPECT_EQ(accepted->info().live_lanes, accepted->info().encrypted_lanes);
    EXPECT_NE(0U, accepted->info().encrypted_lanes);
    EXPECT_GT(server.traffic("tcp").encrypted_bytes, 2 * sent.size());
}

TEST_F(encryption, keys_are_updated_when_the_peer_asks_and_after_many_records)
{
    const RawSocket socket(listener.sockaddr());
    const TlsSocket tls(socket, true);
    const int on = 1;
    uint32_t seq = 0;
    const auto ask = [&] {
        seq++;
        tls.send(wire::frame(wire::sync, seq, {}, 0, 0, seq - 1));
        tls.read_frame(nop_frame);
    };

    setsockopt(socket.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    shake_hands(tls);
    ask();
    EXPECT_EQ(0U, tls.updates_heard);
    SSL_key_update(tls.ssl(), SSL_KEY_UPDATE_REQUESTED);
    ask();
    EXPECT_EQ(1U, tls.updates_heard);
    while (tls.updates_heard < 2 && seq <= 16384) {
        ask();
    }
    EXPECT_EQ(2U, tls.updates_heard);
    EXPECT_GT(seq, 8000U);
}

TEST_F(encryption, a_hello_in_the_clear_is_answered_with_a_demand_and_never_believed)
{
    for (const Bytes &opening : {plain_hello, wire::packet(wire::plain, {})}) {
        const RawSocket socket(listener.sockaddr());

        socket.send(opening);
        EXPECT_BYTES(wire::packet(wire::secure, {}), socket.read_packet());
        socket.send(plain_hello);
        socket.wait_for_end();
    }
    EXPECT_EQ(0U, requests);
    EXPECT_SAYS(log.text(), "it went on in the clear");
}

TEST_F(encryption, a_client_is_not_talked_down_to_plaintext)
{
    const Bytes greeting = bytes_of("for the real server");

    for (const unsigned kind : {wire::plain, wire::accept, wire::challenge}) {
        Peer client(encrypting);
        RawPort port;
        Endpoint &ep = client.connect(port.sockaddr(), greeting);
        const RawSocket impostor(port.accept());

        EXPECT_EQ(wire::secure, wire::kind_of(impostor.read_packet()));
        impostor.send(kind == wire::plain ? wire::packet(kind, {})
                                          : wire::signed_packet(kind, wire::introduction()));
        EXPECT_EQ(PLAIT_ERR_UNREACHABLE, ep.wait_for_failure());
        EXPECT_SAYS(ep.reason, "it went on in the clear");
    }
}

TEST_F(encryption, a_client_on_this_host_follows_a_listener_that_insists)
{
    for (const char *setting : {"PLAIT_ENCRYPT=auto", "PLAIT_ENCRYPT= No "}) {
        for (const Bytes &greeting : {Bytes(), bytes_of("hello")}) {
            Peer client(encrypting + Settings{setting});
            Endpoint &ep = client.connect(listener.sockaddr(), greeting);
            const Op send = ep.send({}, 3, PLAIT_OP_SYNC);

            finish(server.recv({}, 3));
            finish(send);
            EXPECT_NE(0U, ep.info().encrypted_lanes);
        }
    }
}

/* The port may be a proxy's, with a network behind it. */
TEST_F(encryption, a_greeting_waits_until_even_a_local_listener_has_agreed_to_do_without)
{
    Peer client(encrypting + Settings{"PLAIT_ENCRYPT=auto"});
    RawPort port;

    client.connect(port.sockaddr(), bytes_of("a password"));
    const RawSocket proxy(port.accept());

    EXPECT_BYTES(wire::packet(wire::plain, {}), proxy.read_packet());
    settle();
    EXPECT_EQ(0U, what_has_come(proxy).size());
}

TEST_F(encryption, a_listener_of_the_first_release_is_named_with_both_versions)
{
    Peer client(encrypting);
    RawPort port;
    Endpoint &ep = client.connect(port.sockaddr());
    const RawSocket old(port.accept());

    old.read_packet();
    old.send(wire::packet(wire::refuse, wire::field(wire::dial, wire::Dial().bytes()), 1));
    EXPECT_EQ(PLAIT_ERR_VERSION, ep.wait_for_failure());
    EXPECT_SAYS(ep.reason, "wire version 1, and this library version 2");
}

TEST_F(encryption, a_recorded_connection_does_not_replay)
{
    Peer client(encrypting);
    RawPort tap;
    const Op send = client.connect(tap.sockaddr()).send({}, 7, PLAIT_OP_SYNC);
    const Op receive = server.recv({}, 7);
    const RawSocket near(tap.accept());
    const RawSocket far(listener.sockaddr());
    std::vector<Bytes> recording;

    until([&] {
        const Bytes said = what_has_come(near);

        if (!said.empty()) {
            far.send(recording.emplace_back(said));
        }
        near.send(what_has_come(far));
        return !receive.pending();
    });
    const RawSocket again(listener.sockaddr());

    again.send(recording[0]);
    again.read_packet();
    again.send(recording[1] + recording.back());
    again.wait_for_end();
    EXPECT_EQ(1U, requests);
    EXPECT_FALSE(server.probe(7));
}

TEST_F(encryption, a_proof_for_another_connection_or_for_none_is_refused)
{
    const RawSocket first(listener.sockaddr());
    const TlsSocket other(first, true);

    for (const Bytes &key : {other.bind(Bytes(16)), Bytes(16)}) {
        const RawSocket socket(listener.sockaddr());
        const TlsSocket tls(socket, true);

        tls.send(wire::signed_packet(wire::hello, wire::introduction(), key));
        EXPECT_EQ(PLAIT_ERR_ACCESS, wire::refusal_in(tls.read_packet()));
    }
    EXPECT_EQ(0U, requests);
}

/* Ends the client's TLS, makes its own to the server, and passes on one packet each way. */
void intercept(const RawPort &port, const plait_sockaddr_t &server)
{
    const RawSocket near(port.accept());
    const TlsSocket to_client(near, false);
    const RawSocket far(server);
    const TlsSocket to_server(far, true);

    to_server.send(to_client.read_packet());
    const Bytes answer = to_server.read_packet();

    EXPECT_EQ(wire::refuse, wire::kind_of(answer));
    to_client.send(answer);
    near.wait_for_end();
}

TEST(interception, is_found_out_by_holders_of_a_key)
{
    const KeyFile file;
    Peer server(encrypting + Settings{file.setting()});
    Peer client(encrypting + Settings{file.setting()});
    Listener &listener = server.listen();
    RawPort port;
    Endpoint &ep = client.connect(port.sockaddr());

    intercept(port, listener.sockaddr());
    EXPECT_EQ(PLAIT_ERR_AUTH, ep.wait_for_failure());
    EXPECT_SAYS(ep.reason, "it has a different key, or TLS is intercepted");
    EXPECT_TRUE(listener.requests.empty());
}

TEST(interception, is_found_out_by_peers_that_met_by_address)
{
    Peer server(encrypting);
    Peer client(encrypting);
    RawPort port;
    plait_sockaddr_t real;
    Endpoint &ep = client.connect(diverted(server.address(), port, real));
    const Op send = ep.send({}, 7, PLAIT_OP_SYNC);

    intercept(port, real);
    EXPECT_EQ(PLAIT_ERR_UNREACHABLE, wait(send));
    EXPECT_SAYS(ep.reason, "or TLS is intercepted");
    EXPECT_FALSE(server.probe(7));
}

TEST_F(encryption, an_endless_tls_handshake_is_cut_off)
{
    const RawSocket socket(listener.sockaddr());

    /* A record of 16 KiB, which starts a ClientHello of 100 KiB. */
    socket.send(wire::packet(wire::secure, {}) + Bytes{22, 3, 1, 0x40, 0, 1, 1, 0x90, 0} +
                Bytes(5000));
    socket.wait_for_end();
    EXPECT_SAYS(log.text(), "its TLS handshake is damaged");
    expect_a_real_client_to_get_through();
}

TEST_F(encryption, key_exchanges_that_come_to_nothing_are_rationed_and_then_forgiven)
{
    const uint64_t start = now();
    unsigned begun = 0;

    for (; !make_noise(listener.sockaddr()); begun++) {
        /* The ration is 1,024, and 25 more each second. */
        ASSERT_LE(begun, 1100 + 25 * (now() - start + second) / second);
    }
    EXPECT_GT(begun, 1000U);
    EXPECT_SAYS(log.text(), "too many key exchanges have come to nothing");
    expect_a_real_client_to_get_through();
}

TEST_F(encryption, strangers_cannot_use_up_the_ration_of_peers)
{
    const KeyFile file;
    const Settings keyed = encrypting + Settings{file.setting()};
    Peer guarded(keyed);
    const Listener &door = guarded.listen();

    for (const bool by_address : {false, true}) {
        Peer client(keyed);
        const RawPort port;
        plait_sockaddr_t real;
        const Op send = (by_address ? client.connect(diverted(guarded.address(), port, real))
                                    : client.connect(port.sockaddr()))
                            .send({});
        const Bytes secure = RawSocket(port.accept()).read_packet();

        client.pause();
        for (unsigned i = 0; i < 50; i++) {
            while (!make_noise(door.sockaddr())) {
            }
            ASSERT_FALSE(make_noise(door.sockaddr(), secure));
        }
    }
}

TEST_F(encryption, a_client_that_is_rationed_tries_again)
{
    Peer client(encrypting + Settings{"PLAIT_PEER_TIMEOUT=100ms"});
    RawPort port;
    Endpoint &ep = client.connect(port.sockaddr());
    std::vector<std::unique_ptr<RawSocket>> calls;

    until([&] {
        pollfd entry = {port.fd(), POLLIN, 0};

        if (poll(&entry, 1, 0) > 0) {
            calls.push_back(std::make_unique<RawSocket>(port.accept()));
            calls.back()->send(wire::packet(wire::refuse, {}));
        }
        return ep.failure != PLAIT_OK;
    });
    EXPECT_EQ(PLAIT_ERR_TIMED_OUT, ep.failure);
    EXPECT_GT(calls.size(), 1U);
}

TEST_F(encryption, a_stranger_gets_only_so_many_records)
{
    const RawSocket socket(listener.sockaddr());
    const TlsSocket tls(socket, true);

    for (unsigned i = 0; i < 700; i++) {
        SSL_key_update(tls.ssl(), SSL_KEY_UPDATE_NOT_REQUESTED);
        SSL_do_handshake(tls.ssl());
    }
    socket.wait_for_end();
    EXPECT_SAYS(log.text(), "its handshake has no end");
}

TEST_F(encryption, the_applications_own_openssl_errors_stay_queued)
{
    const char *text = nullptr;

    ERR_clear_error();
    ERR_raise_data(ERR_LIB_USER, 101, "the first");
    ERR_raise(ERR_LIB_SYS, ENOENT);
    expect_a_real_client_to_get_through();
    const RawSocket garbage(listener.sockaddr());

    garbage.send(wire::packet(wire::secure, {}) + pattern(100));
    garbage.wait_for_end();

    EXPECT_EQ(101, ERR_GET_REASON(ERR_get_error_all(nullptr, nullptr, nullptr, &text, nullptr)));
    EXPECT_STREQ("the first", text);
    EXPECT_EQ(ENOENT, ERR_GET_REASON(ERR_get_error()));
    EXPECT_EQ(0U, ERR_get_error());
}

/* ---- In a new process, in which nothing has used OpenSSL yet ---- */

void meet_over(const Settings &settings)
{
    Pair pair({"", "tcp", settings + Settings{"PLAIT_TLS=tcp"}, "127.0.0.1:0"});

    pair.warm_up();
}

/* OpenSSL takes other allocators only until its first allocation. */
bool openssl_is_untouched()
{
    return CRYPTO_set_mem_functions(nullptr, nullptr, nullptr) == 1;
}

TEST(openssl, is_not_set_up_for_lanes_within_the_host)
{
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto program = [] {
        meet_over({KeyFile().setting()});
        const bool before = openssl_is_untouched();

        meet_over({"PLAIT_ENCRYPT=y"});
        exit(before && !openssl_is_untouched() ? 0 : 1);
    };

    EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

TEST(openssl, that_the_application_has_shut_down_is_named_at_once)
{
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto program = [] {
        meet_over({"PLAIT_ENCRYPT=y"});
        OPENSSL_cleanup();
        Peer peer(encrypting + Settings{"PLAIT_PEER_TIMEOUT=1000s"});
        Endpoint &ep = peer.connect(peer.listen().sockaddr());

        ep.wait_for_failure();
        fputs(ep.reason.c_str(), stderr);
        _exit(0);
    };

    EXPECT_EXIT(program(), testing::ExitedWithCode(0), "OpenSSL here is shut down");
}

TEST(openssl, serves_a_child_that_was_forked_while_another_was_setting_it_up)
{
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the sanitizer's allocator does not survive such a fork";
#endif
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto program = [] {
        std::atomic<bool> ready{false};
        std::atomic<bool> done{false};
        std::thread other([&] {
            Peer peer(encrypting);
            Listener &listener = peer.listen();

            ready = true;
            peer.connect(listener.sockaddr());
            listener.next_request();
            for (done = true; ready;) {
                usleep(1000);
            }
        });
        std::vector<std::unique_ptr<Child>> children;

        while (!done && children.size() < 20) {
            if (ready) {
                children.push_back(
                    std::make_unique<Child>([](const Channel &) { meet_over(encrypting); }));
            }
            usleep(200);
        }
        _exit(std::any_of(children.begin(), children.end(),
                          [](const auto &child) { return child->wait() != 0; }));
    };

    EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

TEST(openssl, still_serves_an_exit_handler_that_was_registered_before_its_first_use)
{
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto program = [] {
        atexit([] {
            std::thread([] { meet_over({"PLAIT_ENCRYPT=y"}); }).join();
            _exit(0);
        });
        meet_over({"PLAIT_ENCRYPT=y"});
        exit(1);
    };

    EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

} // namespace
