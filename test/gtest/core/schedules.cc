/* Orders of events that the other suites do not reach by chance. */
#include "common/pair.h"

#include <poll.h>
#include <thread>

namespace
{
using schedules = PairTest;
RUN_OVER(schedules, paths_named({"wireup"}));

/* Each bit of the schedule says which of the two makes progress next. */
TEST_P(schedules, a_send_that_is_done_arrives_however_the_dials_cross)
{
    for (unsigned schedule = 0; schedule < 128; schedule++) {
        Pair two(path());
        Bytes word = pattern(8);
        Bytes received(8);
        Op theirs = two.to_initiator().send(word);
        Op ours = two.to_target().send(word);

        for (unsigned step = 0; step < 7 && ours.pending(); step++) {
            plait_worker_progress(((schedule >> step) & 1) != 0 ? two.initiator().worker()
                                                                : two.target().worker());
        }
        finish(ours);
        two.initiator().pause();

        finish(two.target().recv(received));
        ASSERT_BYTES(word, received);
    }
}

TEST_P(schedules, flushed_stream_bytes_wait_for_an_endpoint_made_after_the_sender_left)
{
    Peer sender(path().settings);
    Peer receiver(path().settings);
    Bytes address = sender.address();
    Bytes sent = pattern(100);
    Bytes received(100);
    Endpoint &ep = sender.connect(receiver);

    finish(ep.stream_send(sent));
    finish(ep.flush());
    sender.destroy_worker();
    progress_for(20 * millisecond);

    finish(receiver.connect(address).stream_recv(received, PLAIT_OP_WAIT_ALL));
    EXPECT_BYTES(sent, received);
}

TEST_P(schedules, a_worker_flush_reports_what_a_closed_endpoint_lost)
{
    Region region = target().map(8);
    Key key = to_target().unpack(region);
    uint64_t word = 1;

    warm_up();
    region.unmap();
    must(plait_put(to_target().raw(), &word, 8, key.info().address, key.raw(), nullptr, nullptr));
    finish(to_target().close());
    finish(to_initiator().close());
    progress_for(20 * millisecond);

    EXPECT_EQ(PLAIT_ERR_ACCESS, wait(initiator().flush()));
    EXPECT_EQ(PLAIT_OK, wait(initiator().flush()));
}

TEST_P(schedules, a_notice_does_not_overtake_a_queued_message)
{
    Region region = target().allocate(8);
    Key key = to_target().unpack(region);
    const std::vector<Arrival> &arrivals = target().collect(1);
    Bytes first = bytes_of("first");
    Bytes notice = bytes_of("notice");
    Op send = to_target().am_send(1, first);
    Op put = to_target().put(notice, key, Options().notice(1, notice));

    until([&] { return arrivals.size() == 2; });
    EXPECT_BYTES(first, arrivals[0].header);
}

TEST_P(schedules, nearly_full_masks_match_in_order_beside_others)
{
    const uint64_t ignored = uint64_t{3} << 30;
    Bytes nothing;
    Op never = target().recv(nothing, 99, ~ignored);
    Op loose = target().recv(nothing, 5, ~ignored);
    Op exact = target().recv(nothing, 5);

    for (uint64_t tag : {uint64_t{7}, uint64_t{8} | ignored, uint64_t{5} | ignored, uint64_t{5}}) {
        finish(to_target().send(nothing, tag));
    }
    finish(exact);

    EXPECT_EQ(5 | ignored, loose.tag());
    EXPECT_FALSE(target().probe(8));
    EXPECT_TRUE(target().probe(8, ~ignored));
    EXPECT_TRUE(never.pending());
}

using thread_schedules = PairTest;
RUN_OVER(thread_schedules, paths_named({"wireup"}));

TEST_P(thread_schedules, another_threads_progress_wakes_one_asleep_on_the_descriptor)
{
    configure({}, PLAIT_THREAD_MULTI);
    warm_up();
    pollfd descriptor{target().info().fd, POLLIN, 0};

    fall_asleep(target());
    std::thread([&] { plait_worker_progress(target().worker()); }).join();

    EXPECT_EQ(1, poll(&descriptor, 1, 0));
}
} // namespace
