/* The record stream, against a peer that repeats itself or lies. */
#include "raw_peer.h"

namespace
{
using wire::operator+;

class frames : public RawClientTest
{
protected:
    frames() { shake_hands(client); }

    Bytes access_to(const Region &region, uint64_t offset, uint64_t secret_error = 0) const
    {
        Bytes facts = wire::field_in(region.key(), 13);

        return wire::number(3) + wire::number(wire::number_at(facts, 8)) +
               wire::number(wire::number_at(facts, 16) ^ secret_error) +
               wire::number(wire::number_at(facts, 24) + offset);
    }

    plait_status_t next_answer() const
    {
        return static_cast<plait_status_t>(
            -static_cast<int>(wire::number_at(client.read_frame(wire::done), 6, 2)));
    }

    RawSocket client{listener.sockaddr()};
};

TEST_F(frames, a_repeated_record_is_dropped)
{
    expect_message_from(client, 1);
    client.send(wire::frame(wire::tag, 1, wire::number(7) + pattern(20)));
    expect_message_from(client, 2);

    EXPECT_FALSE(server.probe(7));
}

TEST_F(frames, the_target_checks_key_rights_and_bounds_itself)
{
    Region open = server.map(64);
    Region read_only = server.map(64, PLAIT_ACCESS_READ);
    uint32_t seq = 0;

    for (const Bytes &access : {access_to(open, 57), access_to(open, UINT64_MAX),
                                access_to(open, 0, 1), access_to(read_only, 0)}) {
        client.send(wire::frame(wire::put, ++seq, access + pattern(8)));
        EXPECT_EQ(PLAIT_ERR_ACCESS, next_answer());
    }
    client.send(wire::frame(wire::get, ++seq, access_to(open, 1), 0, 64));
    EXPECT_EQ(PLAIT_ERR_ACCESS, next_answer());
    EXPECT_BYTES(Bytes(64), open);
    EXPECT_BYTES(Bytes(64), read_only);

    client.send(wire::frame(wire::put, ++seq, access_to(open, 56) + pattern(8)));
    EXPECT_EQ(PLAIT_OK, next_answer());
    EXPECT_BYTES(pattern(8), open.part(56, 8));
}

TEST_F(frames, a_chunk_past_the_end_of_its_receive_writes_nothing)
{
    Bytes memory(200);
    Op recv = server.recv(Buffer(memory).part(0, 100), 7);

    client.send(
        wire::frame(wire::message, 1, wire::number(7) + wire::number(100) + wire::number(3), 8));
    client.read_frame(wire::pull);
    client.send(wire::frame(wire::chunk, 0, wire::number(3) + wire::number(50) + pattern(100)));

    EXPECT_EQ(PLAIT_ERR_PROTOCOL, wait(recv));
    EXPECT_BYTES(Bytes(200), memory);
}

TEST_F(frames, a_peer_that_ignores_its_credit_is_cut_off)
{
    Bytes body = wire::number(7) + pattern(8192);

    for (uint32_t seq = 1; seq < 10000 && accepted->failure == PLAIT_OK; seq++) {
        client.send(wire::frame(wire::tag, seq, body));
        progress();
    }

    EXPECT_EQ(PLAIT_ERR_PROTOCOL, accepted->wait_for_failure());
    EXPECT_LE(server.info().unmatched_bytes, 64 * MiB + 64 * KiB);
}

class bad_frames : public frames, public testing::WithParamInterface<Bytes>
{
};

TEST_P(bad_frames, end_the_session)
{
    client.send(GetParam());

    EXPECT_EQ(PLAIT_ERR_PROTOCOL, accepted->wait_for_failure());
}

INSTANTIATE_TEST_SUITE_P(
    , bad_frames,
    testing::Values(
        wire::frame(wire::tag, 2, wire::number(7)),          /* a gap */
        wire::frame(wire::tag, 1, wire::number(7), 0, 0, 5), /* acknowledges the future */
        wire::frame(wire::tag, 1, pattern(3)), wire::frame(200, 1, {}),
        wire::number(4, 4) + Bytes(12), wire::number(1 << 30, 4) + Bytes(12),
        wire::frame(wire::am, 1, wire::number(1), 0, 100), wire::frame(wire::more, 1, pattern(8)),
        wire::frame(wire::message, 1, wire::number(7) + wire::number(UINT64_MAX) + wire::number(0)),
        /* a rendezvous in a region, with its place and no way to map that */
        wire::frame(wire::message, 1,
                    wire::number(7) + wire::number(9) + wire::number(3) + Bytes(56), 0x58),
        wire::frame(wire::atomic, 1, Bytes(32) + Bytes(17) + wire::number(3, 1)),
        wire::frame(wire::expose, 1, Bytes(16), 0, 1), /* without the key that it counts */
        wire::frame(wire::was_read, 1, Bytes(7)),
        wire::frame(wire::new_offer, 1, wire::field(wire::generations, wire::number(1, 4)))));

/* Records about a receive of 100 bytes, whose id the wire gives as 3. */
class bad_frames_for_a_sink : public bad_frames
{
};

TEST_P(bad_frames_for_a_sink, end_the_receive_and_write_nothing)
{
    Bytes memory(100);
    Op recv = server.recv(memory, 7);

    client.send(
        wire::frame(wire::message, 1, wire::number(7) + wire::number(100) + wire::number(3), 8));
    client.read_frame(wire::pull);
    client.send(GetParam());

    EXPECT_EQ(PLAIT_ERR_PROTOCOL, wait(recv));
    EXPECT_BYTES(Bytes(100), memory);
}

Bytes extent(uint64_t start, uint64_t length)
{
    return wire::number(start) + wire::number(length);
}

Bytes exposure(const Bytes &extents)
{
    return wire::frame(wire::expose, 2, wire::number(3) + Bytes(8) + Bytes(8) + extents, 0, 1);
}

INSTANTIATE_TEST_SUITE_P(
    , bad_frames_for_a_sink,
    testing::Values(wire::frame(wire::data, 2, wire::number(3) + pattern(8)), /* it is not packed */
                    wire::frame(wire::pull, 2, wire::number(3) + extent(0, 8)), /* nor a source */
                    wire::frame(wire::done, 2, wire::number(3)), /* only a sink can succeed */
                    exposure({}), exposure(extent(0, 99)),
                    exposure(extent(0, UINT64_MAX) + extent(0, 200))));

/* The ranges of a PULL, for a send of 100 bytes. */
class bad_ranges : public bad_frames
{
};

TEST_P(bad_ranges, end_the_send)
{
    const Bytes memory = pattern(100);
    Op send = accepted->send(memory, 7, PLAIT_OP_RENDEZVOUS);
    const uint64_t id = wire::number_at(client.read_frame(wire::message), 32);

    client.send(wire::frame(wire::pull, 1, wire::number(id ^ 1) + GetParam()));

    EXPECT_EQ(PLAIT_ERR_PROTOCOL, wait(send));
}

INSTANTIATE_TEST_SUITE_P(, bad_ranges,
                         testing::Values(Bytes(), extent(1, 100), extent(UINT64_MAX, 2),
                                         extent(50, 10) + extent(0, 10)));

TEST_F(frames, a_list_with_one_extent_out_of_bounds_is_refused_whole)
{
    Region region = server.map(64);
    const Bytes access = access_to(region, 0);
    const uint64_t start = wire::number_at(access, 24);
    const Bytes head = wire::number(3) + wire::number(32) + wire::number(0);
    const Bytes key(access.begin() + 8, access.begin() + 24);

    client.send(wire::frame(wire::message, 1, head + key + extent(start, 8) + extent(start + 60, 8),
                            2, 16));

    EXPECT_EQ(PLAIT_ERR_ACCESS, next_answer());
}

using noise = RawClientTest;

/* Bodies are made of small numbers, so that many get past the first checks. */
TEST_F(noise, random_records_leave_the_server_serving)
{
    Region region = server.map(4096);
    Bytes memory(64);

    for (uint64_t seed = 1; seed <= 300; seed++) {
        Peer victim(server.context());
        Listener &port = victim.listen();
        Random random(seed);
        Op recv = victim.recv(memory, 0, 0);

        port.on_request = [&](plait_request_t *request) { victim.accept(request); };
        RawSocket client(port.sockaddr());

        shake_hands(client);
        for (uint32_t seq = 1; seq <= 12; seq++) {
            Bytes body;

            for (size_t words = random.below(8); words > 0; words--) {
                body = body + wire::number(random.one_in(8) ? random.next() : random.below(6));
            }
            client.send(wire::frame(random.below(22), seq, body,
                                    random.one_in(2) ? 0 : random.below(32),
                                    random.one_in(2) ? 0 : random.below(20)));
        }
        client.send(Bytes(16));
        client.wait_for_end();
    }
    RawSocket client(listener.sockaddr());

    shake_hands(client);
    expect_message_from(client);
    EXPECT_BYTES(Bytes(4096), region);
}
} // namespace
