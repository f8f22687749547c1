/* Puts, gets, lists, notices and atomics. */
#include "shapes.h"

#include <algorithm>

namespace
{

using Blocks = std::vector<plait_block_t>;

/* Cuts `local` into blocks for a region of the same length. Runs of neighbours are shuffled. */
Blocks scatter(Buffer local, const Key &key, size_t block_length)
{
    const size_t count = local.length / block_length;
    Random random(count);
    Blocks blocks;
    for (size_t index = 0; index < count; index++) {
        blocks.push_back({local.bytes() + index * block_length,
                          key.at(index * block_length).address, block_length});
    }
    for (size_t swaps = 0; swaps < count / 2; swaps++) {
        std::swap(blocks[random.below(count)].remote, blocks[random.below(count)].remote);
    }
    return blocks;
}

void expect_blocks_equal(const Blocks &blocks)
{
    for (const plait_block_t &block : blocks) {
        ASSERT_BYTES(Buffer(block.local, block.length),
                     Buffer(reinterpret_cast<void *>(block.remote), block.length));
    }
}

} // namespace

class one_sided : public PairTest
{
protected:
    /* User memory and allocated memory, which take different paths on one host. */
    std::vector<Region> each_kind(size_t length)
    {
        std::vector<Region> kinds;
        kinds.push_back(target().map(length));
        kinds.push_back(target().allocate(length));
        return kinds;
    }
};
RUN_OVER(one_sided, every_path());

TEST_P(one_sided, puts_and_gets_of_every_size_move_their_bytes_and_no_others)
{
    const Bytes data = pattern(MiB + 1);
    for (const Region &region : each_kind(MiB + 8)) {
        const Key key = to_target().unpack(region);
        for (size_t power = 1; power <= MiB; power *= 2) {
            for (const size_t length : {power - 1, power, power + 1}) {
                Bytes fetched(length);
                fill(region.part(0, length + 6), 0);

                const Op put = to_target().put({data.data(), length}, key.at(3));
                ASSERT_EQ(PLAIT_OK, wait(put));
                ASSERT_EQ(PLAIT_EFFECT_DONE, put.effect());
                ASSERT_BYTES(Buffer(data.data(), length), region.part(3, length));
                ASSERT_TRUE(all_are(region.part(0, 3), 0) &&
                            all_are(region.part(3 + length, 3), 0));

                finish(to_target().get(fetched, key.at(3)));
                ASSERT_BYTES(Buffer(data.data(), length), fetched);
            }
        }
    }
}

TEST_P(one_sided, each_atomic_gives_the_old_value_and_changes_only_its_word)
{
    constexpr uint64_t old = 0xf0f0f0f0fffffff0, operand = 0x3c3c3c3c0000003c, guard = 0x55;
    const struct {
        plait_atomic_kind_t kind;
        uint64_t compare, outcome;
    } cases[] = {
        {PLAIT_ATOMIC_ADD, 0, old + operand},      {PLAIT_ATOMIC_AND, 0, old & operand},
        {PLAIT_ATOMIC_OR, 0, old | operand},       {PLAIT_ATOMIC_XOR, 0, old ^ operand},
        {PLAIT_ATOMIC_SWAP, 0, operand},           {PLAIT_ATOMIC_COMPARE_SWAP, old, operand},
        {PLAIT_ATOMIC_COMPARE_SWAP, old + 1, old},
    };

    for (const Region &region : each_kind(24)) {
        const Key key = to_target().unpack(region);
        for (const unsigned width : {4U, 8U}) {
            for (const auto &one : cases) {
                for (const bool fetching : {true, false}) {
                    SCOPED_TRACE(testing::Message() << "kind " << one.kind << ", width " << width);
                    Bytes result(16, guard);
                    fill(region, guard);
                    copy(buffer_of(old), region.part(8, width));

                    finish(to_target().atomic({one.kind, width, operand, one.compare,
                                               fetching ? result.data() + 1 : nullptr},
                                              key.at(8)));

                    Bytes expected(24, guard), expected_result(16, guard);
                    copy(buffer_of(one.outcome), {&expected[8], width});
                    copy(buffer_of(old), {&expected_result[1], fetching ? width : 0});
                    EXPECT_BYTES(expected, region);
                    EXPECT_BYTES(expected_result, result);
                }
            }
        }
    }
}

TEST_P(one_sided, the_first_and_last_thing_on_an_endpoint_may_be_a_put_with_a_notice)
{
    const Bytes data = pattern(medium);
    const Region region = target().allocate(medium);
    const auto &notices = target().collect(1);
    const Key key = to_target().unpack(region);

    const Op put = to_target().put(data, key, Options().notice(1, {}));
    const Op close = to_target().close();

    until([&] { return notices.size() == 1; });
    EXPECT_BYTES(data, region);
    EXPECT_EQ(PLAIT_OK, wait(put));
    EXPECT_EQ(PLAIT_OK, wait(close));
}

using accesses = one_sided;
RUN_OVER(accesses, each_transport());

TEST_P(accesses, a_malformed_atomic_is_refused)
{
    const Region region = target().map(16);
    const Key key = to_target().unpack(region);

    for (const unsigned width : {0U, 2U, 16U}) {
        EXPECT_EQ(PLAIT_ERR_INVALID,
                  to_target().atomic({PLAIT_ATOMIC_ADD, width, 1}, key).posted());
    }
    EXPECT_EQ(PLAIT_ERR_INVALID, to_target().atomic({PLAIT_ATOMIC_ADD, 8, 1}, key.at(4)).posted());
    EXPECT_EQ(PLAIT_ERR_INVALID,
              to_target().atomic({static_cast<plait_atomic_kind_t>(7), 8, 1}, key).posted());
    finish(to_target().flush());
    EXPECT_TRUE(all_are(region, 0));
}

TEST_P(accesses, many_fetches_in_flight_each_get_a_value_of_their_own)
{
    constexpr unsigned count = 3000;
    for (const Region &region : each_kind(8)) {
        const Key key = to_target().unpack(region);
        std::vector<Fetch> fetches;
        for (unsigned index = 0; index < count; index++) {
            fetches.push_back(to_target().fetch_add(key, 1));
        }

        Bytes seen(count);
        for (const Fetch &fetch : fetches) {
            seen.at(wait(fetch))++;
        }
        EXPECT_TRUE(all_are(seen, 1));
        EXPECT_EQ(count, region.word());
    }
}

TEST_P(accesses, operations_with_no_storage_are_complete_after_a_flush)
{
    constexpr size_t count = 2000;
    for (const Region &region : each_kind(8 * (count + 1))) {
        const Key key = to_target().unpack(region);
        const Bytes data = pattern(8 * count);
        const plait_atomic_t add = {PLAIT_ATOMIC_ADD, 8, 3};
        plait_ep_t *ep = to_target().raw();
        Bytes fetched(8 * count);

        for (size_t offset = 0; offset < data.size(); offset += 8) {
            const uint64_t remote = key.at(8 + offset).address;
            ASSERT_GE(plait_put(ep, &data[offset], 8, remote, key.raw(), nullptr, nullptr), 0);
            ASSERT_GE(plait_atomic(ep, &add, key.at(0).address, key.raw(), nullptr, nullptr), 0);
        }
        to_target().fence();
        ASSERT_GE(plait_get(ep, fetched.data(), fetched.size(), key.at(8).address, key.raw(),
                            nullptr, nullptr),
                  0);
        finish(to_target().flush(PLAIT_OP_ONE_SIDED));

        EXPECT_EQ(3 * count, region.word());
        EXPECT_BYTES(data, fetched);
    }
}

TEST_P(accesses, a_try_is_done_at_once_or_does_nothing)
{
    const Region region = target().map(large);
    const Key key = to_target().unpack(region);
    const Options trying(PLAIT_OP_TRY);
    const plait_atomic_t add = {PLAIT_ATOMIC_ADD, 8, 1};
    const Bytes ones(large - 8, 1);
    warm_up();

    const plait_status_t put = plait_put(to_target().raw(), ones.data(), ones.size(),
                                         key.at(8).address, key.raw(), &trying.params, nullptr);
    uint64_t done = 0;
    for (unsigned attempt = 0; attempt < 20000; attempt++) {
        const plait_status_t status = plait_atomic(to_target().raw(), &add, key.at(0).address,
                                                   key.raw(), &trying.params, nullptr);
        ASSERT_TRUE(status == PLAIT_OK || status == PLAIT_ERR_BUSY) << status;
        done += status == PLAIT_OK;
    }
    finish(to_target().flush());

    EXPECT_GT(done, 0U);
    EXPECT_EQ(done, region.word());
    EXPECT_TRUE(put == PLAIT_OK || put == PLAIT_ERR_BUSY) << put;
    EXPECT_TRUE(all_are(region.part(8, ones.size()), put == PLAIT_OK));
}

TEST_P(accesses, a_list_moves_scattered_blocks_and_may_be_freed_at_once)
{
    const std::pair<size_t, size_t> shapes[] = {{1, 8}, {5, 24}, {100000, 8}, {300, 4 * KiB}};
    for (const auto &[count, block_length] : shapes) {
        for (const Region &region : each_kind(count * block_length)) {
            SCOPED_TRACE(testing::Message() << count << " blocks of " << block_length);
            const Key key = to_target().unpack(region);
            const Bytes data = pattern(count * block_length);
            Bytes fetched(data.size());

            const Op put = to_target().put_list(scatter(data, key, block_length), key);
            finish(put);
            const Op get = to_target().get_list(scatter(fetched, key, block_length), key);
            finish(get);

            expect_blocks_equal(scatter(data, key, block_length));
            EXPECT_BYTES(data, fetched);
        }
    }
}

TEST_P(accesses, a_list_may_be_empty_or_have_empty_blocks)
{
    Bytes data = {1, 2};
    for (const Region &region : each_kind(4)) {
        const Key key = to_target().unpack(region);
        const Blocks blocks = {{nullptr, key.at(0).address, 0},
                               {&data[0], key.at(3).address, 1},
                               {nullptr, key.at(4).address, 0},
                               {&data[1], key.at(1).address, 1}};

        EXPECT_EQ(PLAIT_OK, wait(to_target().put_list({}, key)));
        EXPECT_EQ(PLAIT_OK, wait(to_target().get_list({}, key)));
        EXPECT_EQ(PLAIT_OK, wait(to_target().put_list(blocks, key)));
        EXPECT_BYTES(Bytes({0, 2, 0, 1}), region);
    }
}

TEST_P(accesses, a_list_with_one_bad_block_moves_nothing_and_sends_no_notice)
{
    const auto &notices = target().collect(1);
    Bytes data(64 * KiB, 1);
    for (const Region &region : each_kind(data.size())) {
        const Key key = to_target().unpack(region);
        Blocks blocks = scatter(data, key, KiB);
        blocks.back().remote = key.at(data.size() - KiB + 1).address;

        EXPECT_EQ(PLAIT_ERR_ACCESS,
                  wait(to_target().put_list(blocks, key, Options().notice(1, {}))));
        EXPECT_EQ(PLAIT_ERR_ACCESS, wait(to_target().get_list(blocks, key)));

        finish(to_target().flush());
        EXPECT_TRUE(all_are(region, 0));
        EXPECT_TRUE(all_are(data, 1));
        EXPECT_TRUE(notices.empty());
    }
}

TEST_P(accesses, a_list_past_the_limit_is_refused_unread)
{
    const Region region = target().map(8);
    const Key key = to_target().unpack(region);
    const plait_block_t block{};
    plait_op_t op;

    EXPECT_EQ(PLAIT_ERR_LIMIT, plait_put_list(to_target().raw(), &block, PLAIT_MAX_BLOCKS + 1,
                                              key.raw(), nullptr, &op));
}

TEST_P(accesses, a_notice_arrives_once_after_the_last_byte_has_landed)
{
    const Bytes header = bytes_of("layer 7");
    const Options notifying = Options().notice(1, header);
    for (const size_t length : {size_t{128}, 512 * KiB}) {
        for (const Region &region : each_kind(length)) {
            const Key key = to_target().unpack(region);
            Bytes local = pattern(length);
            Blocks blocks = {{local.data(), key.at(0).address, length}};
            unsigned notices = 0;
            target().handle(1, [&](plait_message_t *message) {
                EXPECT_BYTES(header, Buffer(message->header, message->header_length));
                expect_blocks_equal(blocks);
                notices++;
            });

            finish(to_target().put(local, key, notifying));
            until([&] { return notices == 1; });
            fill(local, 0);
            finish(to_target().get(local, key, notifying));
            until([&] { return notices == 2; });
            blocks = scatter(local, key, 16);
            finish(to_target().put_list(blocks, key, notifying));
            finish(to_target().flush());
            EXPECT_EQ(3U, notices);
        }
    }
}

TEST_P(accesses, a_put_that_the_target_refuses_sends_no_notice)
{
    const auto &notices = target().collect(1);
    Region region = target().map(large);
    const Key key = to_target().unpack(region);
    region.unmap();

    for (const size_t length : {small, large}) {
        EXPECT_EQ(PLAIT_ERR_ACCESS,
                  wait(to_target().put(Bytes(length), key, Options().notice(1, {}))));
    }

    finish(to_target().flush());
    EXPECT_TRUE(notices.empty());
}
