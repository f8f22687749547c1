/* The shared key against recordings, forgeries and impostors, by the letter of docs/wire.md. */
#include "props.h"

#include <algorithm>

namespace
{

Bytes root_key()
{
    return wire::hash(bytes_of("plait auth key") + Bytes(2), bytes_of(our_key));
}

Bytes with_nonce(unsigned kind, const wire::Dial &dial)
{
    return wire::packet(kind, wire::field(wire::dial, dial.bytes()) +
                                  wire::field(wire::nonce, pattern(16)));
}

bool contains(const Bytes &whole, const Bytes &part)
{
    return std::search(whole.begin(), whole.end(), part.begin(), part.end()) != whole.end();
}

/* A raw client that has knocked, and has checked the challenge. */
struct Holder : RawSocket {
    explicit Holder(const plait_sockaddr_t &sockaddr, const wire::Dial &dial = {})
        : RawSocket(sockaddr)
    {
        send(wire::sign(with_nonce(wire::knock, dial), root_key()));
        Bytes challenge = read_packet();

        seal = wire::hash(root_key(), pattern(16));
        EXPECT_EQ(wire::challenge, wire::kind_of(challenge));
        EXPECT_BYTES(wire::sign({challenge.begin(), challenge.end() - 20}, seal), challenge);
        seal = wire::hash(seal, wire::field_in(challenge, wire::nonce));
    }

    Bytes ask(const Bytes &packet) const
    {
        send(wire::sign(packet, seal));
        return read_packet();
    }

    Bytes seal;
};

/* Stands between a client and a listener, and keeps what each has said. */
struct Relay {
    Relay(const RawPort &port, const plait_sockaddr_t &server) : near(port.accept()), far(server) {}

    Bytes from_client() { return pass(near, far); }
    Bytes from_server() { return pass(far, near); }

    Bytes pass(const RawSocket &from, const RawSocket &to)
    {
        Bytes packet = from.read_packet();

        to.send(packet);
        recording.push_back(packet);
        return packet;
    }

    void pass_handshake()
    {
        EXPECT_EQ(wire::knock, wire::kind_of(from_client()));
        EXPECT_EQ(wire::challenge, wire::kind_of(from_server()));
        EXPECT_EQ(wire::hello, wire::kind_of(from_client()));
        EXPECT_EQ(wire::accept, wire::kind_of(from_server()));
        EXPECT_EQ(wire::confirm, wire::kind_of(from_client()));
    }

    RawSocket near;
    RawSocket far;
    std::vector<Bytes> recording;
};

class forgery : public testing::Test
{
protected:
    forgery()
    {
        listener.on_request = [this](plait_request_t *request) {
            requests++;
            server.accept(request);
        };
    }

    std::vector<Bytes> record_a_handshake()
    {
        RawPort tap;

        client.connect(tap.sockaddr());
        Relay relay(tap, listener.sockaddr());

        relay.pass_handshake();
        return relay.recording;
    }

    /* Gives a new client's KNOCK to `answer`, and expects the client to say nothing more. */
    void expect_impostor_to_fail(const std::function<Bytes(const Bytes &, wire::Dial)> &answer)
    {
        RawPort port;
        Endpoint &ep = client.connect(port.sockaddr(), bytes_of("for the real server"));
        RawSocket impostor(port.accept());
        Bytes knock = impostor.read_packet();
        wire::Dial dial;
        char more;

        dial.echo = wire::nonce_of(knock);
        impostor.send(answer(knock, dial));
        EXPECT_EQ(PLAIT_ERR_AUTH, ep.wait_for_failure());
        EXPECT_SAYS(ep.reason, "did not prove the key");
        EXPECT_FALSE(contains(knock, bytes_of("for the real server")));
        EXPECT_LE(recv(impostor.fd(), &more, 1, MSG_DONTWAIT), 0);
    }

    KeyFile file;
    Settings settings = {file.setting(), "PLAIT_TLS=tcp", "PLAIT_MAX_LANES=1", "PLAIT_LINGER=0",
                         "PLAIT_LOG_LEVEL=error"};
    Peer server{settings};
    Peer client{settings};
    Listener &listener = server.listen();
    unsigned requests = 0;
    const Bytes hello = wire::signed_packet(wire::hello, wire::introduction());
};

TEST_F(forgery, the_key_is_in_no_packet_address_or_remote_key)
{
    std::vector<Bytes> seen = record_a_handshake();
    Peer local({file.setting(), "PLAIT_TLS=shm"});

    seen.push_back(server.address());
    seen.push_back(local.allocate(8).key());
    for (const Bytes &bytes : seen) {
        EXPECT_FALSE(contains(bytes, bytes_of(our_key, 8)));
        EXPECT_FALSE(contains(bytes, bytes_of(root_key().data(), 8)));
    }
}

TEST_F(forgery, a_recorded_client_does_not_replay_here_or_at_another_server)
{
    const std::vector<Bytes> recording = record_a_handshake();
    Peer second_server(settings);
    Listener &second_listener = second_server.listen();

    for (const Listener *target : {&listener, &second_listener}) {
        RawSocket whole(target->sockaddr());
        RawSocket without_knock(target->sockaddr());

        whole.send(recording[0]);
        EXPECT_NE(recording[1], whole.read_packet());
        whole.send(recording[2]);
        without_knock.send(recording[2]);
        EXPECT_EQ(PLAIT_ERR_AUTH, wire::refusal_in(whole.read_packet()));
        EXPECT_EQ(PLAIT_ERR_AUTH, wire::refusal_in(without_knock.read_packet()));
    }
    settle();
    EXPECT_EQ(1U, requests);
    EXPECT_TRUE(second_listener.requests.empty());
}

TEST_F(forgery, a_recorded_server_does_not_replay)
{
    Bytes challenge = record_a_handshake()[1];

    expect_impostor_to_fail([&](const Bytes &, const wire::Dial &dial) {
        copy(wire::number(dial.echo), Buffer(challenge).part(16 + 56, 8));
        return challenge;
    });
}

TEST_F(forgery, a_client_is_not_talked_out_of_its_key)
{
    for (unsigned kind : {wire::accept, wire::challenge, wire::refuse}) {
        expect_impostor_to_fail([&](const Bytes &, const wire::Dial &dial) {
            return wire::signed_packet(kind, wire::introduction(dial));
        });
    }
}

TEST_F(forgery, a_clients_own_knock_does_not_pass_for_a_challenge)
{
    expect_impostor_to_fail([](Bytes knock, const wire::Dial &dial) {
        knock[6] = wire::challenge;
        copy(wire::number(dial.echo), Buffer(knock).part(16 + 56, 8));
        return knock;
    });
}

TEST_F(forgery, a_stranger_gets_nothing_to_test_guesses_against)
{
    RawSocket stranger(listener.sockaddr());

    stranger.send(wire::sign(with_nonce(wire::knock, {}), pattern(16)));
    Bytes answer = stranger.read_packet();

    EXPECT_EQ(PLAIT_ERR_AUTH, wire::refusal_in(answer));
    EXPECT_EQ(12 + 4 + wire::dial_size, answer.size());
}

TEST_F(forgery, a_hello_counts_only_on_the_lane_that_it_was_sealed_for)
{
    Holder one(listener.sockaddr());
    Holder other(listener.sockaddr());

    other.send(wire::sign(hello, one.seal));
    EXPECT_EQ(PLAIT_ERR_AUTH, wire::refusal_in(other.read_packet()));
    EXPECT_EQ(0U, requests);
    EXPECT_EQ(wire::accept, wire::kind_of(one.ask(hello)));
}

TEST_F(forgery, a_hello_with_any_byte_changed_is_not_shown_to_the_application)
{
    for (size_t at = 12; at < hello.size() + 20; at++) {
        Holder holder(listener.sockaddr());
        Bytes sealed = wire::sign(hello, holder.seal);

        sealed[at] ^= 1;
        holder.send(sealed);
        holder.wait_for_end();
    }
    EXPECT_EQ(0U, requests);
}

TEST_F(forgery, records_after_an_unsealed_confirm_are_not_executed)
{
    Holder holder(listener.sockaddr());
    wire::Dial dial;

    dial.echo = wire::nonce_of(holder.ask(hello));
    holder.send(wire::signed_packet(wire::confirm, wire::field(wire::dial, dial.bytes())) +
                wire::frame(wire::tag, 1, wire::number(7)));
    holder.wait_for_end();
    EXPECT_FALSE(server.probe(7));
}

TEST_F(forgery, rejoining_takes_the_key_as_well_as_the_sessions_secret)
{
    Holder first(listener.sockaddr());
    Bytes accept = first.ask(hello);
    wire::Dial dial;

    dial.echo = wire::nonce_of(accept);
    first.send(wire::sign(wire::signed_packet(wire::confirm, wire::field(wire::dial, dial.bytes())),
                          first.seal) +
               wire::frame(wire::tag, 1, wire::number(7)));
    finish(server.recv({}, 7));
    dial.to = server.info().id;
    dial.to_token = wire::number_at(wire::field_in(accept, wire::dial), 24);
    dial.incarnation += 2;
    Bytes rejoin =
        wire::signed_packet(wire::hello, wire::introduction(dial), wire::secret_in(accept));
    Bytes guess = wire::signed_packet(wire::hello, wire::introduction(dial), pattern(16));
    RawSocket eavesdropper(listener.sockaddr());

    eavesdropper.send(rejoin);
    EXPECT_EQ(PLAIT_ERR_AUTH, wire::refusal_in(eavesdropper.read_packet()));
    EXPECT_EQ(PLAIT_ERR_ACCESS, wire::refusal_in(Holder(listener.sockaddr(), dial).ask(guess)));
    EXPECT_EQ(wire::accept, wire::kind_of(Holder(listener.sockaddr(), dial).ask(rejoin)));
}

TEST_F(forgery, a_session_outlives_the_lane_on_which_it_proved_the_key)
{
    RawPort tap;
    Op send = client.connect(tap.sockaddr()).send({}, 7, PLAIT_OP_SYNC);

    Relay(tap, listener.sockaddr()).pass_handshake();
    finish(server.recv({}, 7));
    finish(send);
    EXPECT_EQ(1U, requests);
}

/* As when two hosts have a bridge with one address. */
TEST_F(forgery, a_knock_for_another_worker_is_not_blamed_on_the_key)
{
    RawSocket astray(listener.sockaddr());
    wire::Dial dial;

    dial.to = client.info().id;
    astray.send(wire::sign(with_nonce(wire::knock, dial), pattern(16)));
    EXPECT_EQ(PLAIT_ERR_RESTARTED, wire::refusal_in(astray.read_packet()));
}
} // namespace
