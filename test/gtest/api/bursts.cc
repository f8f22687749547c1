/* Which posts leave at once over a stream, and which wait to share a system call. */
#include "shapes.h"

namespace
{

/* Posts short sends, and makes one progress call. Returns how many were done in their post. */
unsigned send_burst(Pair &pair, unsigned count)
{
    std::vector<plait_op_t> sends(count);
    unsigned done = 0;

    for (plait_op_t &send : sends) {
        done += plait_tag_send(pair.to_target().raw(), "x", 1, 0, nullptr, &send) == PLAIT_OK;
    }
    plait_worker_progress(pair.initiator().worker());
    for (plait_op_t &send : sends) {
        EXPECT_EQ(PLAIT_OK, plait_op_wait(pair.initiator().worker(), &send));
    }
    return done;
}

void settle_down(Pair &pair)
{
    pair.warm_up();
    finish(pair.to_target().flush());
    plait_worker_progress(pair.initiator().worker());
}

} // namespace

using bursts = PairTest;
RUN_OVER(bursts, paths_named({"tcp4_wireup"}));

TEST_P(bursts, the_first_send_leaves_at_once_unless_it_continues_a_flood)
{
    settle_down(pair());

    EXPECT_EQ(1U, send_burst(pair(), 4));
    EXPECT_EQ(1U, send_burst(pair(), 24));
    EXPECT_EQ(0U, send_burst(pair(), 24));
    EXPECT_EQ(0U, send_burst(pair(), 1));
    EXPECT_EQ(1U, send_burst(pair(), 24));

    plait_worker_progress(initiator().worker());
    EXPECT_EQ(1U, send_burst(pair(), 1));
}

TEST_P(bursts, puts_with_no_operation_do_not_keep_a_send_with_none_from_leaving)
{
    const Region region = target().map(8);
    const Key key = to_target().unpack(region);
    const uint64_t word = 1;

    settle_down(pair());
    for (unsigned i = 0; i < 24; i++) {
        put_blindly(to_target(), buffer_of(word), key.at(0));
    }
    plait_worker_progress(initiator().worker());

    EXPECT_EQ(PLAIT_OK, plait_tag_send(to_target().raw(), "x", 1, 0, nullptr, nullptr));
}

TEST_P(bursts, a_flood_of_sends_does_not_starve_one_with_no_operation)
{
    plait_status_t status = PLAIT_ERR_BUSY;

    settle_down(pair());
    for (unsigned round = 0; round < 17 && status == PLAIT_ERR_BUSY; round++) {
        send_burst(pair(), 24);
        plait_worker_progress(target().worker());
        status = plait_tag_send(to_target().raw(), "x", 1, 0, nullptr, nullptr);
    }
    EXPECT_EQ(PLAIT_OK, status);
}

TEST_P(bursts, the_first_put_with_no_operation_leaves_at_once_whatever_was_sent_before_it)
{
    const Region region = target().map(8);
    const Key key = to_target().unpack(region);

    for (const uint64_t earlier : {1U, 24U}) {
        settle_down(pair());
        send_burst(pair(), earlier);
        initiator().pause();
        const Op send = to_target().send(buffer_of(earlier));

        put_blindly(to_target(), buffer_of(earlier), key.at(0));
        until([&] { return region.word() == earlier; });
        initiator().resume();
        finish(send);
    }
}

/* The request takes 24 bytes. Whatever else a lane carries here takes a multiple of 16. */
TEST_P(bursts, a_declined_send_asks_for_an_acknowledgement_unless_it_is_then_posted)
{
    const Bytes data(4 * KiB + 8);

    for (const bool posted : {true, false}) {
        Pair pair(path(), {"PLAIT_MAX_LANES=1"});

        settle_down(pair);
        pair.target().pause();
        const uint64_t before = pair.to_target().counters().bytes_sent;

        while (plait_tag_send(pair.to_target().raw(), data.data(), data.size(), 0, nullptr,
                              nullptr) == PLAIT_OK) {
            plait_worker_progress(pair.initiator().worker());
        }
        if (posted) {
            finish(pair.to_target().send(data));
        }
        plait_worker_progress(pair.initiator().worker());
        EXPECT_EQ(posted ? 0U : 8U, (pair.to_target().counters().bytes_sent - before) % 16);
        pair.target().resume();
    }
}
