/* Posts rounds of operations, and checks each round as it ends. */
#include "load.h"

namespace
{

enum : uint64_t {
    key_tag = 0x10ad0,
    round_tag,
    total_tag
};

enum {
    counter,
    source,
    ordinary,
    direct,
    region_count
};

constexpr uint16_t round_id = 9;
constexpr size_t shifts = 4093;

/* Each round's data is another stretch of one pattern. */
Buffer pool()
{
    static const Bytes bytes = pattern(Load::piece + shifts);
    return bytes;
}

Buffer data_of(uint64_t round)
{
    return pool().part(round % shifts, Load::piece);
}

/* Gives up if any has failed. */
bool have_ended(const Ops &ops)
{
    for (const Op &op : ops) {
        if (op.pending()) {
            return false;
        }
        must(op.status());
    }
    return true;
}

} // namespace

Load::Load(Peer &peer, const Endpoint &endpoint)
    : peer_(peer), ep_(endpoint), packed_(region_count, Bytes(4 * KiB))
{
    regions_.reserve(region_count);
    regions_.push_back(peer.map(sizeof(uint64_t)));
    regions_.push_back(peer.map(pool(), PLAIT_ACCESS_READ));
    regions_.push_back(peer.map(window * piece));
    regions_.push_back(map_direct(peer, {nullptr, window * piece}));
    peer.handle(round_id, [this](plait_message_t *message) {
        EXPECT_BYTES(buffer_of(handled_), Buffer(message->header, message->header_length));
        handled_++;
    });

    for (Bytes &packed : packed_) {
        opening_.push_back(peer.recv(packed, key_tag));
    }
    for (const Region &region : regions_) {
        opening_.push_back(ep_.send(region.key(), key_tag));
    }
    for (Incoming &round : incoming_) {
        expect(round);
    }
    closing_.push_back(peer.recv(buffer_of(their_total_), total_tag));
}

Load::~Load()
{
    peer_.handle(round_id, [](plait_message_t *) {});
}

bool Load::has_keys()
{
    while (keys_.size() < region_count && have_ended(opening_)) {
        const size_t index = keys_.size();

        packed_[index].resize(opening_[index].length());
        keys_.push_back(ep_.unpack(packed_[index]));
    }
    return !keys_.empty();
}

/* What was put is read back behind a fence. */
void Load::post(Outgoing &round)
{
    const uint64_t number = round.number = posted_++;
    const Buffer header = buffer_of(round.number);
    const Remote put_to = keys_[ordinary].at(number % window * piece);
    const Remote written_to = keys_[direct].at(number % window * piece);
    const uint64_t from = keys_[source].at(number % shifts).address;
    Ops &ops = round.ops;

    ops.clear();
    ops.push_back(ep_.send(header, round_tag));
    ops.push_back(ep_.send(data_of(number), round_tag));
    ops.push_back(ep_.am_send(round_id, header));
    ops.push_back(ep_.stream_send(header));
    ops.push_back(ep_.put(data_of(number), put_to));
    ops.push_back(ep_.put(data_of(number + 1), written_to));
    ops.push_back(ep_.get(buffer_of(round.word), keys_[source].at(number % shifts)));
    ops.push_back(ep_.get_list(
        {{&round.got[KiB], from + KiB, piece - KiB}, {&round.got[0], from, KiB}}, keys_[source]));
    ops.push_back(
        ep_.atomic({PLAIT_ATOMIC_ADD, sizeof(uint64_t), 1, 0, &round.fetched}, keys_[counter]));
    ep_.fence();
    ops.push_back(ep_.get(round.put_back, put_to));
    ops.push_back(ep_.get(round.written_back, written_to));
    ops.push_back(ep_.flush());
}

void Load::check(const Outgoing &round) const
{
    EXPECT_EQ(round.number, round.fetched);
    EXPECT_BYTES(data_of(round.number).part(0, sizeof(round.word)), buffer_of(round.word));
    EXPECT_BYTES(data_of(round.number), round.got);
    EXPECT_BYTES(data_of(round.number), round.put_back);
    EXPECT_BYTES(data_of(round.number + 1), round.written_back);
}

/* Both messages have one tag, so they land in the right buffers only if they keep their order. */
void Load::expect(Incoming &round)
{
    round.ops.clear();
    round.ops.push_back(peer_.recv(buffer_of(round.number), round_tag));
    round.ops.push_back(peer_.recv(round.data, round_tag));
    round.ops.push_back(ep_.stream_recv(buffer_of(round.streamed), PLAIT_OP_WAIT_ALL));
}

void Load::check(const Incoming &round) const
{
    EXPECT_EQ(received_, round.number);
    EXPECT_EQ(received_, round.streamed);
    EXPECT_BYTES(data_of(received_), round.data);
}

/* The total follows the last round, so anything that came twice has come by then. */
bool Load::has_finished()
{
    stopping_ = stopping_ || !closing_[0].pending();
    if (stopping_ && ended_ == posted_ && closing_.size() == 1) {
        closing_.push_back(ep_.send(buffer_of(posted_), total_tag));
    }
    if (closing_.size() == 1 || !have_ended(closing_) || received_ < their_total_) {
        return false;
    }

    EXPECT_EQ(their_total_, received_);
    EXPECT_EQ(their_total_, handled_);
    EXPECT_EQ(their_total_, regions_[counter].word());
    for (const Op &surplus : incoming_[received_ % window].ops) {
        EXPECT_TRUE(surplus.pending()) << "something arrived twice";
    }
    return true;
}

bool Load::step()
{
    if (ep_.failure != PLAIT_OK) {
        give_up("the endpoint failed: " + ep_.reason);
    }
    for (; have_ended(incoming_[received_ % window].ops); received_++) {
        check(incoming_[received_ % window]);
        expect(incoming_[received_ % window]);
    }
    for (; ended_ < posted_ && have_ended(outgoing_[ended_ % window].ops); ended_++) {
        check(outgoing_[ended_ % window]);
    }
    if (testing::Test::HasFailure()) {
        give_up("after " + std::to_string(ended_) + " rounds out and " + std::to_string(received_) +
                " in");
    }
    while (has_keys() && !stopping_ && posted_ < ended_ + window) {
        post(outgoing_[posted_ % window]);
    }
    return has_finished();
}
