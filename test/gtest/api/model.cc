/* Random sequences of operations, checked against simple models of matching and of memory. */
#include "shapes.h"

#include <algorithm>
#include <list>

namespace
{

size_t random_length(Random &random, size_t most)
{
    const size_t scales[] = {16, 16, KiB, 12 * KiB, most};
    return random.below(std::min(most, scales[random.below(5)]) + 1);
}

void take_random_steps(Random &random, Pair &pair)
{
    for (size_t steps = random.below(6); steps > 0; steps--) {
        plait_worker_progress((random.one_in(2) ? pair.initiator() : pair.target()).worker());
    }
}

/* With one sender, which message meets which receive does not depend on timing: it is as if each
 * message arrived the moment that it was sent. */
class Matching
{
public:
    Matching(Pair &pair, uint64_t seed) : pair_(pair), random_(seed) {}

    void step()
    {
        const size_t choice = random_.below(20);
        if (choice < 8) {
            send(random_.below(8));
        } else if (choice < 16) {
            const uint64_t masks[] = {PLAIT_TAG_EXACT, PLAIT_TAG_EXACT, 0, 1, 6};
            receive(random_.below(8), masks[random_.below(5)]);
        } else if (choice == 16) {
            probe(random_.below(8));
        } else if (choice == 17) {
            retract();
        } else {
            take_random_steps(random_, pair_);
        }
    }

    void check()
    {
        while (!posted_.empty()) {
            send(posted_.front()->tag);
        }
        while (!waiting_.empty()) {
            receive(0, 0);
        }
        for (Side &receive : receives_) {
            if (receive.match != nullptr) {
                check_match(receive, *receive.match);
            }
        }
        EXPECT_FALSE(pair_.target().probe(0, 0));
    }

private:
    struct Side {
        Side(Random &random, const Bytes &contents, uint64_t wanted, uint64_t bits)
            : length(contents.size()), tag(wanted), mask(bits),
              data(every_layout[random.below(3)], contents, random.next())
        {
        }
        size_t length;
        uint64_t tag, mask;
        Shaped data;
        Side *match = nullptr;
        Ops op;
    };
    using Queue = std::list<Side *>;

    static Queue::iterator first_match(Queue &queue, uint64_t tag, uint64_t mask)
    {
        return std::find_if(queue.begin(), queue.end(), [&](const Side *side) {
            return ((side->tag ^ tag) & side->mask & mask) == 0;
        });
    }

    static void meet(Side &side, Queue &own, Queue &others)
    {
        const auto found = first_match(others, side.tag, side.mask);
        if (found == others.end()) {
            own.push_back(&side);
            return;
        }
        side.match = *found;
        side.match->match = &side;
        others.erase(found);
    }

    void send(uint64_t tag)
    {
        const uint32_t flags[] = {0, 0, PLAIT_OP_SYNC, PLAIT_OP_RENDEZVOUS};
        const Bytes contents = pattern(random_length(random_, 100 * KiB), sends_.size());
        Side &side = sends_.emplace_back(random_, contents, tag, PLAIT_TAG_EXACT);
        side.op.push_back(pair_.to_target().send(side.data, tag, flags[random_.below(4)]));
        meet(side, waiting_, posted_);
    }

    void receive(uint64_t tag, uint64_t mask)
    {
        const Bytes room(random_.one_in(4) ? random_length(random_, 100 * KiB) : 100 * KiB);
        Side &side = receives_.emplace_back(random_, room, tag, mask);
        side.op.push_back(pair_.target().recv(side.data, tag, mask));
        meet(side, posted_, waiting_);
    }

    void probe(uint64_t tag)
    {
        finish(pair_.to_target().flush());
        const auto expected = first_match(waiting_, tag, 3);
        uint64_t found = 0;
        size_t length = 0;
        ASSERT_EQ(expected != waiting_.end(),
                  plait_tag_probe(pair_.target().worker(), tag, 3, &found, &length));
        if (expected != waiting_.end()) {
            EXPECT_EQ((*expected)->tag, found);
            EXPECT_EQ((*expected)->length, length);
        }
    }

    void retract()
    {
        if (!posted_.empty()) {
            EXPECT_TRUE(posted_.front()->op[0].retract());
            posted_.pop_front();
        }
    }

    static void check_match(const Side &receive, const Side &send)
    {
        const size_t length = std::min(send.length, receive.length);
        ASSERT_EQ(length < send.length ? PLAIT_ERR_TRUNCATED : PLAIT_OK, wait(receive.op));
        ASSERT_EQ(PLAIT_OK, wait(send.op));
        EXPECT_EQ(send.tag, receive.op[0].tag());
        EXPECT_EQ(length, receive.op[0].length());
        EXPECT_BYTES(Buffer(send.data.contents()).part(0, length),
                     Buffer(receive.data.contents()).part(0, length));
    }

    Pair &pair_;
    Random random_;
    std::list<Side> sends_, receives_;
    Queue waiting_, posted_;
};

/* Operations take effect in the model as they are posted. That is exact, because a fence goes
 * between any two that overlap. */
class Memory
{
public:
    Memory(Pair &pair, uint64_t seed) : pair_(pair), endpoint_(pair.to_target()), random_(seed)
    {
        regions_.push_back(pair.target().map(length));
        regions_.push_back(pair.target().allocate(length));
        for (const Region &region : regions_) {
            keys_.push_back(endpoint_.unpack(region));
        }
    }

    void step()
    {
        const size_t choice = random_.below(20);
        which_ = random_.below(2);
        if (choice < 12) {
            transfer(choice % 2 == 0);
        } else if (choice < 16) {
            atomic();
        } else if (choice == 16) {
            check();
        } else {
            take_random_steps(random_, pair_);
        }
    }

    void check()
    {
        finish(random_.one_in(2) ? endpoint_.flush(PLAIT_OP_ONE_SIDED) : pair_.initiator().flush());
        for (const Local &local : locals_) {
            EXPECT_BYTES(local.expected, local.actual);
        }
        for (size_t index = 0; index < regions_.size(); index++) {
            EXPECT_BYTES(Buffer(model_).part(index * length, length), regions_[index]);
        }
        finish(ops_);
        ops_.clear();
        locals_.clear();
        unordered_.clear();
    }

private:
    static constexpr size_t length = 256 * KiB;

    struct Local {
        Bytes expected, actual;
    };

    /* The model's bytes at this place of the chosen region, after a fence if one is needed. */
    Buffer touch(size_t offset, size_t count)
    {
        const Buffer place = Buffer(model_).part(which_ * length + offset, count);
        const auto overlaps = [&](const Buffer &other) {
            return place.bytes() < other.bytes() + other.length &&
                   other.bytes() < place.bytes() + place.length;
        };
        if (std::any_of(unordered_.begin(), unordered_.end(), overlaps)) {
            endpoint_.fence();
            unordered_.clear();
        }
        unordered_.push_back(place);
        return place;
    }

    void transfer(bool putting)
    {
        const size_t count = random_length(random_, length);
        const size_t offset = random_.below(length - count + 1);
        const Buffer place = touch(offset, count);
        if (putting) {
            copy(pattern(count, random_.next()), place);
        }
        const Bytes contents = bytes_of(place.data, count);
        locals_.push_back({contents, putting ? contents : Bytes(count)});
        post(putting, locals_.back().actual, keys_[which_].at(offset));
    }

    void post(bool putting, Buffer local, Remote remote)
    {
        const size_t form = random_.below(3);
        if (form == 0) {
            ops_.push_back(putting ? endpoint_.put(local, remote) : endpoint_.get(local, remote));
            return;
        }
        const size_t cut = random_.below(local.length + 1);
        const plait_block_t blocks[] = {
            {local.bytes() + cut, remote.address + cut, local.length - cut},
            {local.data, remote.address, cut}};
        const plait_block_t whole = {local.data, remote.address, local.length};
        EXPECT_GE((putting ? plait_put_list
                           : plait_get_list)(endpoint_.raw(), form == 1 ? blocks : &whole,
                                             form == 1 ? 2 : 1, remote.rkey, nullptr, nullptr),
                  PLAIT_OK);
    }

    void atomic()
    {
        const unsigned width = random_.one_in(2) ? 4 : 8;
        const size_t offset = width * random_.below(random_.one_in(2) ? 4 : length / width);
        const Buffer place = touch(offset, width);
        uint64_t old = 0;
        copy(place, buffer_of(old));
        const uint64_t value = random_.next(), compare = old ^ random_.below(2);
        const uint64_t outcomes[] = {old + value, old & value, old | value,
                                     old ^ value, value,       compare == old ? value : old};
        const auto kind = static_cast<plait_atomic_kind_t>(random_.below(6));

        locals_.push_back({bytes_of(place.data, width), Bytes(width)});
        copy(buffer_of(outcomes[kind]), place);
        ops_.push_back(endpoint_.atomic({kind, width, value, compare, locals_.back().actual.data()},
                                        keys_[which_].at(offset)));
    }

    Pair &pair_;
    const Endpoint &endpoint_;
    Random random_;
    std::vector<Region> regions_;
    std::vector<Key> keys_;
    size_t which_ = 0;
    Bytes model_ = Bytes(2 * length);
    std::vector<Buffer> unordered_;
    std::list<Local> locals_;
    Ops ops_;
};

/* Some seeds run with a small cap or a small eager limit, which move the protocols' borders. */
void run_seeds(const Path &path, uint64_t first, uint64_t count)
{
    const Settings variants[] = {{}, {"PLAIT_UNMATCHED_LIMIT=0"}, {"PLAIT_EAGER_LIMIT=64"}};
    for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); seed++) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        Pair pair(path, variants[seed % 3]);
        Matching matching(pair, seed);
        Memory memory(pair, ~seed);
        for (unsigned step = 0; step < 150; step++) {
            matching.step();
            memory.step();
        }
        matching.check();
        memory.check();
    }
}

} // namespace

using random_sequences = PairTest;
RUN_OVER(random_sequences, paths_named({"self", "wireup", "default_cm"}));

TEST_P(random_sequences, agree_with_the_models)
{
    run_seeds(path(), 0, 9);
}

using slow_random_sequences = PairTest;
RUN_OVER(slow_random_sequences, every_path());

TEST_P(slow_random_sequences, agree_with_the_models)
{
    run_seeds(path(), 1000, 60);
}
