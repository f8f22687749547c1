/* Posts rounds of operations, and checks each round as it ends. */
#include "traffic.h"

namespace
{

constexpr size_t window = 4;
constexpr size_t bulk = 600 * KiB + 7;
constexpr size_t shifts = 4093;
constexpr uint16_t am_id = 7;
constexpr uint64_t tag = 7;

/* Each round's bulk data is another stretch of one pattern. */
const Bytes &pool()
{
    static const Bytes bytes = pattern(bulk + shifts);
    return bytes;
}

Buffer data_of(uint64_t round)
{
    return Buffer(pool()).part(round % shifts, bulk);
}

bool all_ended(const Ops &ops)
{
    for (const Op &op : ops) {
        if (op.pending()) {
            return false;
        }
    }
    return true;
}

} // namespace

/* One direction. */
class Traffic::Flow
{
public:
    Flow(const Node &from, const Endpoint &ep, const Node &to)
        : from_(from), to_(to), ep_(ep), counter_(to->map(sizeof(uint64_t))),
          source_(to->map(Buffer(pool()), PLAIT_ACCESS_READ)), target_(to->map(window * bulk)),
          counter_key_(ep.unpack(counter_)), source_key_(ep.unpack(source_)),
          target_key_(ep.unpack(target_))
    {
        to->handle(am_id, [this](plait_message_t *message) {
            EXPECT_BYTES(buffer_of(handled_), Buffer(message->header, message->header_length));
            handled_++;
        });
    }

    ~Flow()
    {
        to_->handle(am_id, [](plait_message_t *) {});
    }

    uint64_t ended() const { return ended_; }

    void step()
    {
        collect();
        while (posted_ < ended_ + window) {
            post(posted_++);
        }
    }

    bool drain()
    {
        collect();
        return ended_ == posted_;
    }

    void check_totals() const
    {
        EXPECT_EQ(posted_, counter_.word());
        EXPECT_EQ(posted_, handled_);
        EXPECT_FALSE(to_->probe(tag)) << "a message arrived twice";
        EXPECT_EQ(PLAIT_OK, ep_.failure) << ep_.reason;
    }

    void check_failure(plait_status_t status) const
    {
        EXPECT_EQ(status, ep_.failure) << ep_.reason;
        for (const Round &round : rounds_) {
            for (const Op &op : round.sends) {
                EXPECT_TRUE(op.status() == PLAIT_OK || op.status() == status) << op.status();
            }
        }
    }

private:
    struct Round {
        uint64_t number = 0;
        uint64_t number_received = 0;
        uint64_t fetched = 0;
        Bytes received = Bytes(bulk);
        Bytes got = Bytes(bulk);
        Ops receives;
        Ops sends;
    };

    /* All messages have one tag, so they land in the right buffers only if they keep their order.
     */
    void post(uint64_t number)
    {
        Round &round = rounds_[number % window];
        const Buffer header = buffer_of(round.number);
        round.number = number;
        round.receives.clear();
        round.sends.clear();
        round.receives.push_back(to_->recv(buffer_of(round.number_received), tag));
        round.receives.push_back(to_->recv(round.received, tag));

        from_.enter();
        round.sends.push_back(ep_.send(header, tag));
        round.sends.push_back(ep_.send(data_of(number), tag));
        round.sends.push_back(ep_.am_send(am_id, header));
        round.sends.push_back(ep_.put(data_of(number), target_key_.at(number % window * bulk)));
        round.sends.push_back(ep_.get(round.got, source_key_.at(number % shifts)));
        round.sends.push_back(
            ep_.atomic({PLAIT_ATOMIC_ADD, sizeof(uint64_t), 1, 0, &round.fetched}, counter_key_));
        round.sends.push_back(ep_.flush());
    }

    void collect()
    {
        for (; ended_ < posted_; ended_++) {
            const Round &round = rounds_[ended_ % window];
            if (ep_.failure != PLAIT_OK) {
                give_up("the endpoint failed: " + ep_.reason);
            }
            if (!all_ended(round.sends) || !all_ended(round.receives)) {
                return;
            }
            check(round);
        }
    }

    void check(const Round &round) const
    {
        ::finish(round.sends);
        ::finish(round.receives);
        EXPECT_EQ(round.number, round.number_received);
        EXPECT_EQ(round.number, round.fetched);
        EXPECT_BYTES(data_of(round.number), round.received);
        EXPECT_BYTES(data_of(round.number), round.got);
        EXPECT_BYTES(data_of(round.number), target_.part(round.number % window * bulk, bulk));
        if (testing::Test::HasFailure()) {
            give_up("in round " + std::to_string(round.number));
        }
    }

    const Node &from_;
    const Node &to_;
    const Endpoint &ep_;
    Region counter_;
    Region source_;
    Region target_;
    Key counter_key_;
    Key source_key_;
    Key target_key_;
    Round rounds_[window];
    uint64_t posted_ = 0;
    uint64_t ended_ = 0;
    uint64_t handled_ = 0;
};

Traffic::Traffic(const Link &link)
    : link_(link), out_(new Flow(link.client, *link.out, link.server)),
      back_(new Flow(link.server, *link.back, link.client))
{
}

Traffic::~Traffic() = default;

void Traffic::until(const std::function<bool()> &condition, Caller caller)
{
    drive(
        [&] {
            out_->step();
            back_->step();
            return condition();
        },
        caller);
}

void Traffic::advance(Caller caller)
{
    const uint64_t out_goal = out_->ended() + 2 * window;
    const uint64_t back_goal = back_->ended() + 2 * window;
    until([&] { return out_->ended() >= out_goal && back_->ended() >= back_goal; }, caller);
}

void Traffic::use(const std::string &device, Caller caller)
{
    const Endpoint &out = *link_.out;
    const Endpoint &back = *link_.back;
    until([&] { return is_sound(out, device) && is_sound(back, device); }, caller);

    const uint64_t out_goal = bytes_over(out, device) + bulk;
    const uint64_t back_goal = bytes_over(back, device) + bulk;
    until(
        [&] { return bytes_over(out, device) > out_goal && bytes_over(back, device) > back_goal; },
        caller);
}

void Traffic::finish(Caller caller)
{
    drive([&] { return out_->drain() && back_->drain(); }, caller);
    out_->check_totals();
    back_->check_totals();
}

void Traffic::expect_failure(plait_status_t status)
{
    drive([&] { return link_.out->failure != PLAIT_OK && link_.back->failure != PLAIT_OK; });
    out_->check_failure(status);
    back_->check_failure(status);
}
