/* The conversations that faults are swept over. */
#include "exchanges.h"

#include <cstring>

namespace
{

/* One frame, several frames, and several chunks of a rendezvous. */
const std::vector<size_t> sizes = {8, 20 * KiB, 300 * KiB, 100};
constexpr size_t total_size = 8 + 20 * KiB + 300 * KiB + 100;
constexpr uint16_t am_id = 7;

const Bytes &content()
{
    static const Bytes bytes = pattern(total_size);
    return bytes;
}

using Post = std::function<Op(Buffer part, size_t offset, const Options &options)>;

/* Posts one operation for each size, on consecutive parts of `whole`. */
Ops post_parts(Buffer whole, const Post &post)
{
    Ops ops;
    size_t offset = 0;

    for (size_t size : sizes) {
        ops.push_back(post(whole.part(offset, size), offset, {}));
        offset += size;
    }
    return ops;
}

/* The same, but each part is wiped as soon as Plait gives it back, which a replay must not show. */
Ops post_and_wipe(Bytes &source, const Post &post)
{
    return post_parts(source, [&](Buffer part, size_t offset, const Options &) {
        Op op = post(part, offset, Options().then([part] { fill(part, 0xee); }));

        if (op.posted() == PLAIT_OK) {
            fill(part, 0xee);
        }
        return op;
    });
}

Ops put_all(Scene &scene, Bytes &source, const Key &key)
{
    return post_and_wipe(source, [&](Buffer part, size_t offset, const Options &options) {
        return scene.to_target().put(part, key.at(offset), options);
    });
}

void put_am_flush(Scene &scene)
{
    const Region region = scene.target().map(total_size);
    const Key key = scene.to_target().unpack(region);
    Bytes source = content();
    const auto arrivals = std::make_shared<unsigned>(0);

    /* The handler takes the data away, so a put that came again would show. */
    scene.target().handle(am_id, [arrivals, memory = Buffer(region)](plait_message_t *) {
        ASSERT_EQ(1u, ++*arrivals);
        EXPECT_BYTES(content(), memory);
        fill(memory, 0);
    });

    const Ops puts = put_all(scene, source, key);
    scene.to_target().fence();
    const Op message = scene.to_target().am_send(am_id, {});
    finish(scene.to_target().flush());
    EXPECT_EQ(1u, *arrivals);
    finish(puts);
    finish(message);
    scene.expect_working();
    EXPECT_BYTES(Bytes(total_size), region);
}

void put_flush(Scene &scene)
{
    const Region region = scene.target().map(total_size);
    const Key key = scene.to_target().unpack(region);
    Bytes source = content();
    const Ops puts = put_all(scene, source, key);

    finish(scene.initiator().flush(PLAIT_OP_ONE_SIDED));
    EXPECT_BYTES(content(), region);
    finish(puts);
}

void get(Scene &scene)
{
    Bytes memory = content();
    Bytes fetched(total_size);
    const Bytes zeros(total_size);
    const Region region = scene.target().map(Buffer(memory));
    const Key key = scene.to_target().unpack(region);
    const Ops gets = post_parts(fetched, [&](Buffer part, size_t offset, const Options &) {
        return scene.to_target().get(part, key.at(offset));
    });

    /* A get that was repeated after this put would see it. */
    scene.to_target().fence();
    finish(scene.to_target().put(zeros, key));
    finish(gets);
    EXPECT_BYTES(content(), fetched);
    EXPECT_BYTES(zeros, memory);
}

/* Every other block of `local`, in the opposite order at the target. */
std::vector<plait_block_t> scattered(Buffer local, const Key &key)
{
    constexpr size_t block = 3000, count = 50;
    std::vector<plait_block_t> blocks;

    for (size_t i = 0; i < count; i++) {
        blocks.push_back(
            {local.bytes() + i * block, key.at(2 * (count - i) * block).address, block});
    }
    return blocks;
}

void lists(Scene &scene)
{
    const Region region = scene.target().map(total_size);
    const Key key = scene.to_target().unpack(region);
    const std::vector<Arrival> &notices = scene.target().collect(am_id);
    const Buffer source = Buffer(content()).part(0, 150000);
    Bytes fetched(source.length);

    finish(scene.to_target().put_list(scattered(source, key), key,
                                      Options(PLAIT_OP_NOTIFY).notice(am_id, {})));
    finish(scene.to_target().get_list(scattered(fetched, key), key));
    finish(scene.to_target().flush());
    EXPECT_BYTES(source, fetched);
    EXPECT_EQ(1u, notices.size());
}

void atomics(Scene &scene)
{
    constexpr uint64_t count = 6;
    const Region region = scene.target().map(3 * sizeof(uint64_t));
    const Key key = scene.to_target().unpack(region);
    const Endpoint &ep = scene.to_target();
    std::vector<Fetch> tickets;
    Ops updates;
    uint64_t drawn = 0;

    for (uint64_t i = 0; i < count; i++) {
        tickets.push_back(ep.fetch_add(key, 1));
        updates.push_back(
            ep.atomic({PLAIT_ATOMIC_XOR, 4, uint64_t{1} << i, 0, nullptr}, key.at(8)));
        if (i % 2 == 1) {
            EXPECT_EQ(i / 2,
                      wait(ep.fetch({PLAIT_ATOMIC_COMPARE_SWAP, 8, i / 2 + 1, i / 2, nullptr},
                                    key.at(16))));
        }
    }
    for (const Fetch &ticket : tickets) {
        drawn |= uint64_t{1} << wait(ticket);
    }

    finish(updates);
    EXPECT_EQ(count / 2, wait(ep.fetch({PLAIT_ATOMIC_SWAP, 8, 0, 0, nullptr}, key.at(16))));
    EXPECT_EQ((1u << count) - 1, drawn);
    EXPECT_EQ(count, region.word(0));
    EXPECT_EQ((1u << count) - 1, region.word(1));
}

/* All have one tag, so only their order puts each in its place. */
Ops receive_all(Peer &peer, Bytes &received)
{
    return post_parts(received,
                      [&](Buffer part, size_t, const Options &) { return peer.recv(part); });
}

Ops send_all(const Endpoint &ep, Bytes &source, uint32_t flags = 0)
{
    return post_and_wipe(source, [&](Buffer part, size_t, Options options) {
        options.params.flags = flags;
        return ep.send(part, 0, options);
    });
}

void tags_both_ways(Scene &scene)
{
    Bytes there = content(), back = content(), at_target(total_size), at_initiator(total_size);
    const Ops target_receives = receive_all(scene.target(), at_target);
    const Ops initiator_receives = receive_all(scene.initiator(), at_initiator);
    const Ops sends = send_all(scene.to_target(), there);
    const Ops answers = send_all(scene.to_initiator(), back);

    for (const Ops *ops : {&target_receives, &initiator_receives, &sends, &answers}) {
        finish(*ops);
    }
    EXPECT_BYTES(content(), at_target);
    EXPECT_BYTES(content(), at_initiator);
}

void unexpected_synchronous_tags(Scene &scene)
{
    Bytes source = content(), received(total_size);
    const Ops sends = send_all(scene.to_target(), source, PLAIT_OP_SYNC);
    size_t offset = 0;

    for (size_t i = 0; i < sizes.size(); offset += sizes[i++]) {
        until([&] { return scene.target().probe(0); });
        EXPECT_TRUE(sends[i].pending());
        finish(scene.target().recv(Buffer(received).part(offset, sizes[i])));
    }
    finish(sends);
    EXPECT_BYTES(content(), received);
}

void active_messages(Scene &scene)
{
    Bytes source = content(), received(total_size);
    Ops receives;
    size_t offset = 0;

    scene.target().handle(am_id, [&](plait_message_t *message) {
        ASSERT_LE(offset + message->length, total_size);
        receives.push_back(
            scene.target().recv(message, Buffer(received).part(offset, message->length)));
        offset += message->length;
    });
    finish(post_and_wipe(source, [&](Buffer part, size_t, const Options &options) {
        return scene.to_target().am_send(am_id, Buffer(content()).part(0, 16), part, options);
    }));
    finish(scene.to_target().flush());
    ASSERT_EQ(sizes.size(), receives.size());
    finish(receives);
    EXPECT_BYTES(content(), received);
    scene.target().handle(am_id, [](plait_message_t *) { ADD_FAILURE() << "it came again"; });
}

void stream(Scene &scene)
{
    Bytes source = content(), received(total_size);
    const Ops sends = post_and_wipe(source, [&](Buffer part, size_t, const Options &options) {
        return scene.to_target().stream_send(part, options);
    });

    finish(scene.to_initiator().stream_recv(received, PLAIT_OP_WAIT_ALL));
    finish(sends);
    finish(scene.to_target().flush());
    EXPECT_BYTES(content(), received);
    EXPECT_EQ(0u, scene.to_initiator().info().stream_bytes);
}

/* A codec's state. A replay must not make Plait pack or unpack anything again. */
struct Cursor {
    Bytes bytes;
    size_t done;
};

size_t pack(void *state, size_t offset, void *to, size_t capacity)
{
    auto &cursor = *static_cast<Cursor *>(state);
    const size_t length = std::min(capacity, cursor.bytes.size() - offset);

    EXPECT_EQ(cursor.done, offset);
    memcpy(to, cursor.bytes.data() + offset, length);
    cursor.done += length;
    return length;
}

plait_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    auto &cursor = *static_cast<Cursor *>(state);

    EXPECT_EQ(cursor.done, offset);
    memcpy(cursor.bytes.data() + offset, from, length);
    cursor.done += length;
    return PLAIT_OK;
}

Buffer packed(Cursor &cursor)
{
    static const plait_codec_t codec = {pack, unpack};
    Buffer buffer(&cursor, cursor.bytes.size());

    buffer.layout = PLAIT_LAYOUT_CODEC;
    buffer.codec = &codec;
    return buffer;
}

void packed_data(Scene &scene)
{
    Cursor source = {pattern(100 * KiB), 0}, sink = {Bytes(100 * KiB), 0};
    const Op send = scene.to_target().send(packed(source));

    finish(scene.target().recv(packed(sink)));
    finish(send);
    EXPECT_BYTES(source.bytes, sink.bytes);
}

} // namespace

const std::vector<Exchange> &exchanges()
{
    static const std::vector<Exchange> all = {
        {"put_am_flush", put_am_flush},
        {"put_flush", put_flush},
        {"get", get},
        {"lists", lists},
        {"atomics", atomics},
        {"tags_both_ways", tags_both_ways},
        {"unexpected_synchronous_tags", unexpected_synchronous_tags},
        {"active_messages", active_messages},
        {"stream", stream},
        {"packed_data", packed_data},
    };
    return all;
}

void say_goodbye(Scene &scene)
{
    const Bytes words = bytes_of("last words");
    Bytes heard(2 * words.size());
    Endpoint &listener = scene.to_initiator();
    const Op send = scene.to_target().stream_send(words);

    finish(scene.to_target().close());
    finish(send);

    const Op receive = listener.stream_recv(heard, PLAIT_OP_WAIT_ALL);
    EXPECT_EQ(PLAIT_ERR_CLOSED, wait(receive)) << listener.reason;
    EXPECT_BYTES(words, Buffer(heard).part(0, receive.length()));
    until([&] { return listener.count(PLAIT_EVENT_PEER_CLOSED) > 0; });
    EXPECT_EQ(1u, listener.count(PLAIT_EVENT_PEER_CLOSED));
    EXPECT_FALSE(scene.target().probe(0, 0)) << "a message came twice";
    finish(listener.close());
    for (Side side : both_sides) {
        EXPECT_EQ(PLAIT_OK, scene.endpoint(side).failure) << scene.endpoint(side).reason;
    }
}
