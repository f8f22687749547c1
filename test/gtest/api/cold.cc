/* Lists that no cache holds, which are copied in ways of their own. */
#include "shapes.h"

#include <algorithm>
#include <utility>

namespace
{

/* Blocks of odd lengths and alignments that tile both sides, in unrelated orders. */
struct Tiling {
    explicit Tiling(size_t total)
    {
        Random random(1);
        std::vector<size_t> order;

        for (size_t at = 0; at < total; at += tiles.back().length) {
            const size_t length = random.one_in(4) ? random.below(1100) : random.below(9000);

            order.push_back(tiles.size());
            tiles.push_back({at, 0, std::min(length, total - at)});
        }
        for (size_t left = order.size(); left > 1; left--) {
            std::swap(order[left - 1], order[random.below(left)]);
        }
        size_t at = 0;

        for (const size_t index : order) {
            tiles[index].remote = std::exchange(at, at + tiles[index].length);
        }
        for (size_t left = tiles.size(); left > 1; left--) {
            std::swap(tiles[left - 1], tiles[random.below(left)]);
        }
    }

    std::vector<plait_block_t> between(Buffer local, const Key &key) const
    {
        std::vector<plait_block_t> blocks;

        for (const Tile &tile : tiles) {
            blocks.push_back(
                {local.bytes() + tile.local, key.at(tile.remote).address, tile.length});
        }
        return blocks;
    }

    struct Tile {
        size_t local;
        size_t remote;
        size_t length;
    };
    std::vector<Tile> tiles;
};

} // namespace

using cold_lists = PairTest;
RUN_OVER(cold_lists, paths_named({"shm_wireup", "tcp4_wireup"}));

TEST_P(cold_lists, every_block_lands_in_its_place_both_ways)
{
    const Bytes data = pattern(33 * MiB);
    const Tiling tiling(data.size());

    for (const bool allocated : {false, true}) {
        const Region region =
            allocated ? target().allocate(data.size()) : target().map(data.size());
        const Key key = to_target().unpack(region);
        Bytes back(data.size());

        finish(to_target().put_list(tiling.between(data, key), key));
        finish(to_target().flush());
        for (const Tiling::Tile &tile : tiling.tiles) {
            ASSERT_BYTES(Buffer(data).part(tile.local, tile.length),
                         region.part(tile.remote, tile.length));
        }
        finish(to_target().get_list(tiling.between(back, key), key));
        EXPECT_BYTES(data, back);
    }
}
