/* Tagged messages above the eager limit, which go eagerly once that is sure to cost no wait. */
#include "common/log.h"
#include "shapes.h"

namespace
{

size_t stretched(const Path &path)
{
    return path.transport == "shm" ? 60 * KiB : 200 * KiB;
}

/* Enough to be granted credit, and to widen a ring whichever way the receiver takes them in. */
void exchange_expected(Pair &pair, const Bytes &data)
{
    Bytes received(data.size());

    pair.warm_up();
    for (unsigned round = 0; round < 20; round++) {
        const Op receive = pair.target().recv(received);

        finish(pair.to_target().send(data));
        finish(receive);
        ASSERT_BYTES(data, received);
    }
    finish(pair.to_target().flush());
}

bool goes_eagerly(Pair &pair, const Bytes &data, uint32_t flags = 0)
{
    Bytes received(data.size());
    const Op send = pair.to_target().send(data, 0, Options(flags));

    finish(pair.to_target().flush());
    const bool done = send.status() == PLAIT_OK;

    finish(pair.target().recv(received));
    finish(send);
    EXPECT_BYTES(data, received);
    return done;
}

} // namespace

using eagerness = PairTest;
RUN_OVER(eagerness, paths_named({"shm_wireup", "tcp4_wireup"}));

TEST_P(eagerness, stretches_only_after_receives_have_waited_and_never_against_a_flag)
{
    Pair pair(path(), {"PLAIT_MAX_LANES=1", "PLAIT_SHM_CROSS_READ=n"});
    const Bytes data = pattern(stretched(path()));

    pair.warm_up();
    EXPECT_FALSE(goes_eagerly(pair, data));
    exchange_expected(pair, data);
    EXPECT_TRUE(goes_eagerly(pair, data));
    EXPECT_FALSE(goes_eagerly(pair, data, PLAIT_OP_RENDEZVOUS));
    EXPECT_FALSE(goes_eagerly(pair, data, PLAIT_OP_SYNC));
    EXPECT_FALSE(goes_eagerly(pair, pattern(large)));
}

TEST_P(eagerness, keeps_to_an_explicit_limit)
{
    Pair pair(path(), {"PLAIT_MAX_LANES=1", "PLAIT_SHM_CROSS_READ=n", "PLAIT_EAGER_LIMIT_SHM=32k",
                       "PLAIT_EAGER_LIMIT_NET=64k"});
    const Bytes data = pattern(stretched(path()));

    exchange_expected(pair, data);
    EXPECT_FALSE(goes_eagerly(pair, data));
}

TEST_P(eagerness, never_makes_a_backlog_stall_or_raise_the_receivers_limit)
{
    const Log log;
    Pair pair(path(), {"PLAIT_MAX_LANES=1", "PLAIT_UNMATCHED_LIMIT=8M",
                       "PLAIT_UNMATCHED_CEILING=1G", "PLAIT_LOG_LEVEL=warn"});
    const Bytes data = pattern(stretched(path()));
    Bytes received(data.size());
    Ops sends;

    exchange_expected(pair, data);
    while (sends.size() * data.size() < 16 * MiB) {
        sends.push_back(pair.to_target().send(data, 1));
    }
    finish(pair.to_target().send({}, 2));
    finish(pair.target().recv({}, 2));

    EXPECT_LE(pair.target().info().unmatched_bytes, 6 * MiB);
    EXPECT_EQ(0U, log.count("raising it"));
    for (size_t left = sends.size(); left > 0; left--) {
        finish(pair.target().recv(received, 1));
    }
    finish(sends);
}
