/* Frames, space, the memory budget and wake-ups on shm lanes. */
#include "host.h"

#include <cstring>
#include <random>
#include <set>
#include <sys/mman.h>

using namespace shm_test;
using shm_ring = linked;

static const size_t chunk = (32 << 10) + 32;

/* Bytes that have pages, in all segments. Both ends of each are mapped here. */
static size_t shared_bytes()
{
    const auto page = size_t(getpagesize());
    std::vector<unsigned char> resident(sizeof(shm_segment_t) / page);
    size_t total = 0;

    for (shm_segment_t *segment : mapped_segments()) {
        EXPECT_EQ(0, mincore(segment, sizeof(*segment), resident.data()));
        for (unsigned char bits : resident) {
            total += (bits & 1) * page;
        }
    }
    return total / 2;
}

/* Writes chunks as the core does until the lane is full, and returns the bytes in flight. */
static size_t fill_with_chunks(plait_lane &lane)
{
    for (size_t total = 0;;) {
        size_t most = chunk;
        uint8_t *room = ops().reserve(lane.uct, 64, &most);

        if (room == nullptr) {
            return total;
        }
        memset(room, 1, most);
        ops().commit(lane.uct, most);
        total += most;
    }
}

/* As the core may: takes the ready room, reserves more than it commits, or drops the room. */
static void send_at_random(plait_lane &lane, std::mt19937 &random, std::vector<std::string> &sent)
{
    size_t least = random() % (PLAIT_UCT_MIN_FRAME + 1) >> random() % 12;
    size_t asked = least + (random() % 4 == 0 ? random() % 100000 : 0);
    size_t most = asked;
    uint8_t *room = lane.uct->ready;

    if (room != nullptr && random() % 3 == 0) {
        least = most = asked = PLAIT_UCT_SHORT_FRAME;
    } else {
        room = ops().reserve(lane.uct, least, &most);
    }

    if (room == nullptr) {
        return;
    }

    ASSERT_TRUE(least <= most && most <= asked);
    memset(room, 0xff, most);
    if (random() % 16 != 0) {
        size_t length = random() % 4 == 0 ? most >> random() % 12 : most;
        sent.push_back(pattern(length, unsigned(sent.size())));
        sent.back().copy(reinterpret_cast<char *>(room), length);
        ops().commit(lane.uct, length);
    }
}

TEST(shm_frames, random_frames_arrive_whole_and_in_order_with_any_budget)
{
    for (unsigned budget : {0u, 100u << 10, 1536u << 10}) {
        std::mt19937 random(budget);
        std::vector<std::string> sent;
        host a(budget), b;
        plait_lane &out = a.connect(b.device);
        plait_lane &in = b.accept();

        for (unsigned round = 0; round < 150; round++) {
            for (auto burst = random() % 400 >> random() % 6; burst > 0; burst--) {
                send_at_random(out, random, sent);
            }
            b.poll_rings();
        }
        ASSERT_TRUE(b.until([&] { return in.frames.size() >= sent.size(); }));
        EXPECT_TRUE(sent == in.frames) << "budget " << budget;
    }
}

TEST_F(shm_ring, old_payload_never_passes_for_a_header)
{
    for (uint32_t number = 0; number < 3 * SHM_CELLS; number++) {
        std::vector<uint64_t> words(number % 2 ? 7 : 200, shm_header(number + 1, SHM_IN_CELL, 8));

        ASSERT_TRUE(out.send({reinterpret_cast<char *>(words.data()), words.size() * 8}));
        b.poll_rings();
        ASSERT_EQ(number + 1, in.frames.size());
    }
}

/* Whatever the machine, some fills in a row are trials of each way to copy. */
TEST_F(shm_ring, a_fill_gathers_any_pieces_behind_any_headers)
{
    std::mt19937 random(1);

    if (ops().fill == nullptr) {
        GTEST_SKIP() << "this processor has no streaming stores";
    }
    for (unsigned number = 0; number < 3000; number++) {
        std::string frame = pattern(PLAIT_UCT_LEAST_FILL + random() % 6000, number);
        size_t headers = random() % 130, most = frame.size();
        uint8_t *room = ops().reserve(out.uct, most, &most);
        std::vector<iovec> pieces;

        for (size_t at = headers; at < frame.size(); at += pieces.back().iov_len) {
            size_t length = random() % 4000 >> random() % 10;

            pieces.push_back({&frame[at], std::min(length, frame.size() - at)});
        }
        if (random() % 2 == 0) {
            pieces.push_back({random() % 2 == 0 ? frame.data() : nullptr, 0});
        }
        ASSERT_NE(nullptr, room);
        frame.copy(reinterpret_cast<char *>(room), headers);
        ops().fill(out.uct, room + headers, pieces.data(), unsigned(pieces.size()));
        ops().commit(out.uct, frame.size());
        b.poll_rings();
        ASSERT_TRUE(in.frames.size() == 1 && in.frames[0] == frame) << "frame " << number;
        in.frames.clear();
    }
}

TEST_F(shm_ring, a_head_start_for_a_stream_ends_when_the_reader_writes_and_never_hides_work)
{
    const unsigned burst = out.fill(32);

    ASSERT_TRUE(b.until([&] { return in.frames.size() == burst; }));
    ASSERT_TRUE(out.send("late"));
    EXPECT_EQ(0u, b.arm());
    ASSERT_TRUE(in.send("question"));
    b.poll_rings();
    EXPECT_EQ(burst + 1, in.frames.size());
}

TEST_F(shm_ring, an_awaited_answer_is_delivered_alone_and_a_backlog_in_batches)
{
    ASSERT_TRUE(in.send("question"));
    ASSERT_EQ(0u, b.poll_rings());
    for (const char *frame : {"answer", "more", "yet more"}) {
        ASSERT_TRUE(out.send(frame));
    }
    EXPECT_EQ(1u, b.poll_rings());
    EXPECT_EQ(0u, b.arm());

    ASSERT_TRUE(in.send("another question"));
    EXPECT_EQ(2u, b.poll_rings());
    EXPECT_EQ((std::vector<std::string>{"answer", "more", "yet more"}), in.frames);
}

TEST_F(shm_ring, answers_that_came_alone_are_not_looked_behind_for_a_while)
{
    const auto exchange = [&](unsigned frames) {
        EXPECT_TRUE(in.send("question"));
        a.poll_rings();
        for (; frames > 0; frames--) {
            EXPECT_TRUE(out.send("answer"));
        }
        return b.poll_rings();
    };
    unsigned singles = 0;

    EXPECT_EQ(1u, exchange(1));
    while (singles < SHM_CELLS && exchange(2) == 1) {
        singles++;
    }
    EXPECT_GT(singles, 0u);
    EXPECT_LT(singles, unsigned{SHM_CELLS});
}

/* Fills the ring and empties it a few times, with a step that meets its cells at changing places.
 * Returns how many frames it took in the end. */
static unsigned length_after_streams(host &writer, plait_lane &out, host &reader, plait_lane &in,
                                     size_t step)
{
    std::vector<std::string> sent;
    unsigned taken = 0;

    for (unsigned round = 0; round < 12 && !testing::Test::HasFailure(); round++) {
        for (taken = 0; out.send(pattern(20, unsigned(sent.size()))); taken++) {
            sent.push_back(pattern(20, unsigned(sent.size())));
        }
        EXPECT_TRUE(reader.until([&] { return in.frames.size() == sent.size(); }));
        writer.poll_rings();
        for (size_t i = 0; i < step; i++) {
            sent.push_back(pattern(100, unsigned(sent.size())));
            EXPECT_TRUE(out.send(sent.back()));
        }
        EXPECT_TRUE(reader.until([&] { return in.frames.size() == sent.size(); }));
    }
    EXPECT_TRUE(sent == in.frames);
    return taken;
}

TEST(shm_budget, a_ring_that_fills_gets_more_cells_unless_lanes_are_many_or_memory_is_short)
{
    const auto length_with = [](uint64_t budget, unsigned others, size_t step) {
        host a(budget), b, idle;

        for (; others > 0; others--) {
            a.connect(idle.device);
        }
        plait_lane &out = a.connect(b.device);

        return length_after_streams(a, out, b, b.accept(), step);
    };

    for (size_t step : {0, 1, 31, 77}) {
        EXPECT_EQ(unsigned{SHM_MOST_CELLS}, length_with(1 << 20, 0, step)) << step;
    }
    EXPECT_EQ(unsigned{SHM_CELLS}, length_with(1 << 20, 8, 1));
    EXPECT_EQ(unsigned{SHM_CELLS}, length_with(0, 0, 1));
}

TEST_F(shm_ring, a_lengthened_ring_gives_back_all_that_was_not_read)
{
    ASSERT_EQ(unsigned{SHM_MOST_CELLS}, length_after_streams(a, out, b, in, 5));
    const unsigned count = out.fill(32);
    const std::vector<std::string> unread = out.unread();

    ASSERT_EQ(size_t{SHM_MOST_CELLS}, unread.size());
    for (unsigned i = 0; i < count; i++) {
        EXPECT_EQ(pattern(32, i), unread[i]);
    }
}

TEST_F(shm_ring, long_frames_never_keep_to_a_few_places_in_their_pages)
{
    std::set<uintptr_t> places;

    for (unsigned number = 0; number < 2000; number++) {
        size_t most = 4096;
        const uint8_t *room = ops().reserve(out.uct, most, &most);

        ASSERT_NE(nullptr, room);
        places.insert(reinterpret_cast<uintptr_t>(room) % 4096);
        ops().commit(out.uct, most);
        b.poll_rings();
    }
    EXPECT_EQ(size_t{4096 / SHM_LINE}, places.size());
}

TEST_F(shm_ring, a_small_frame_lies_in_one_line_with_its_header)
{
    size_t most = 32;
    uint8_t *room = ops().reserve(out.uct, most, &most);

    EXPECT_EQ(8u, reinterpret_cast<uintptr_t>(room) % 64);
}

TEST_F(shm_ring, room_is_ready_until_the_ring_is_full_and_never_after_a_failure)
{
    std::vector<std::string> sent{"first"};

    ASSERT_TRUE(out.send(sent[0]));
    while (out.uct->ready != nullptr && sent.size() <= SHM_CELLS) {
        sent.push_back(pattern(PLAIT_UCT_SHORT_FRAME, unsigned(sent.size())));
        sent.back().copy(reinterpret_cast<char *>(out.uct->ready), PLAIT_UCT_SHORT_FRAME);
        ops().commit(out.uct, PLAIT_UCT_SHORT_FRAME);
    }
    EXPECT_EQ(size_t{SHM_CELLS}, sent.size());
    ASSERT_TRUE(b.until([&] { return in.frames == sent; }));

    ASSERT_TRUE(out.send("again"));
    EXPECT_NE(nullptr, out.uct->ready);
    in.close(false);
    ASSERT_TRUE(a.until([&] { return out.failed(); }));
    EXPECT_EQ(nullptr, out.uct->ready);
}

TEST_F(shm_ring, a_stream_widens_its_area_and_an_exchange_of_short_frames_does_not)
{
    const auto run = [&](bool answered) {
        for (unsigned number = 0; number < 2000; number++) {
            ASSERT_TRUE(out.send(pattern(2000, number)));
            b.poll_rings();
            ASSERT_EQ(pattern(2000, number), in.frames.back());
            ASSERT_TRUE(!answered || in.send("answer"));
            a.poll_rings();
        }
    };

    run(true);
    EXPECT_LT(shared_bytes(), size_t{SHM_WIDE} / 2);
    run(false);
    EXPECT_GE(shared_bytes(), size_t{SHM_WIDE} * 3 / 4);
}

TEST_F(shm_ring, an_exchange_of_fragments_widens_its_area_until_it_wants_long_frames)
{
    EXPECT_FALSE(out.uct->wants_long);
    for (unsigned number = 0; number < 1000; number++) {
        ASSERT_TRUE(out.send(pattern(PLAIT_UCT_MIN_FRAME, number)));
        b.poll_rings();
        ASSERT_TRUE(in.send("answer"));
        a.poll_rings();
    }
    EXPECT_TRUE(out.uct->wants_long);
    EXPECT_FALSE(in.uct->wants_long);
}

TEST_F(shm_ring, a_refusal_is_followed_by_one_writable_once_there_is_room)
{
    for (size_t size : {32, 1000, PLAIT_UCT_MIN_FRAME}) {
        unsigned before = out.writables;

        out.fill(size);
        a.progress();
        EXPECT_EQ(before, out.writables);
        ASSERT_TRUE(b.settle());
        a.progress();
        a.progress();
        EXPECT_EQ(before + 1, out.writables);
        EXPECT_TRUE(out.send(pattern(size, 0)));
    }
}

TEST(shm_budget, stopped_peers_neither_starve_a_lane_nor_exceed_the_memory_limit)
{
    host a, stopped, b;

    if (getpagesize() != 4096) {
        GTEST_SKIP() << "the limit is stated for pages of 4 KiB";
    }

    EXPECT_GE(fill_with_chunks(a.connect(stopped.device)), 400u << 10);
    for (int peer = 1; peer < 62; peer++) {
        plait_lane &lane = a.connect(stopped.device);
        fill_with_chunks(lane);
        lane.fill(32);
    }

    plait_lane &out = a.connect(b.device);
    plait_lane &in = b.accept();
    for (unsigned i = 0; i < 100; i++) {
        ASSERT_TRUE(out.send(pattern(PLAIT_UCT_MIN_FRAME, i)));
        b.poll_rings();
        ASSERT_EQ(pattern(PLAIT_UCT_MIN_FRAME, i), in.frames.back());
    }

    /* Only one side has written, so this is one process's share of an all-to-all exchange. */
    ASSERT_TRUE(stopped.until([&] { return stopped.lanes.size() == 62; }));
    EXPECT_LE(shared_bytes(), 4u << 20);
}

TEST(shm_budget, a_lane_with_none_asks_for_no_long_frames_but_takes_those_that_are_replayed)
{
    host a(0), b;
    plait_lane &out = a.connect(b.device);
    const plait_lane &in = b.accept();

    for (unsigned number = 0; number < 20; number++) {
        const std::string frame = pattern(number % 2 == 0 ? PLAIT_UCT_LONG_FRAME : 5000, number);

        ASSERT_TRUE(out.send(frame));
        b.poll_rings();
        ASSERT_EQ(frame, in.frames.back());
        EXPECT_FALSE(out.uct->wants_long);
    }
    EXPECT_LT(shared_bytes(), size_t{128} << 10);
}

TEST_F(shm_ring, a_long_frame_waits_while_the_system_has_no_pages_for_it)
{
    const std::vector<shm_segment_t *> segments = mapped_segments();
    const unsigned before = out.writables;

    if (madvise(segments[0], 1, MADV_POPULATE_WRITE) != 0 || getpagesize() > SHM_NARROW) {
        GTEST_SKIP() << "this system takes no pages ahead of their use, or has large ones";
    }
    for (shm_segment_t *segment : segments) {
        ASSERT_EQ(0, munmap(&segment->data[0][SHM_NARROW], SHM_NARROW));
    }
    EXPECT_FALSE(out.send(pattern(PLAIT_UCT_LONG_FRAME, 1)));
    a.progress();
    EXPECT_EQ(before + 1, out.writables);
}

TEST(shm_budget, one_of_many_lanes_leaves_as_much_as_it_holds)
{
    host alone, crowded, b;

    EXPECT_GT(fill_with_chunks(alone.connect(b.device)), size_t{SHM_WIDE} / 2);
    for (int peer = 0; peer < 8; peer++) {
        crowded.connect(b.device);
    }
    EXPECT_LE(fill_with_chunks(crowded.connect(b.device)), size_t{SHM_WIDE} / 2);
}

TEST(shm_budget, idle_and_closed_lanes_give_their_space_to_a_busy_one)
{
    host a, b;
    plait_lane &first = a.connect(b.device);
    plait_lane &second = a.connect(b.device);
    size_t wide = fill_with_chunks(first);

    EXPECT_LT(fill_with_chunks(second), wide);
    for (int round = 0; round < 3; round++) {
        ASSERT_TRUE(b.settle());
        a.progress();
        a.clock += 1000000000;
        fill_with_chunks(second);
    }
    ASSERT_TRUE(b.settle());
    EXPECT_EQ(wide, fill_with_chunks(second));
    EXPECT_LT(shared_bytes(), SHM_WIDE + (4 * size_t(getpagesize()) + (200 << 10)));

    second.close(false);
    EXPECT_EQ(wide, fill_with_chunks(first));
}

TEST_F(shm_ring, a_frame_rings_once_for_an_armed_reader_and_not_for_a_polling_one)
{
    ASSERT_TRUE(out.send("polled"));
    EXPECT_FALSE(b.would_wake());
    EXPECT_EQ(0u, b.arm());

    ASSERT_TRUE(b.settle());
    ASSERT_TRUE(out.send("rung"));
    EXPECT_TRUE(b.would_wake());
    b.poll_descriptors();
    EXPECT_EQ(2u, in.frames.size());
    ASSERT_TRUE(out.send("polled again"));
    EXPECT_FALSE(b.would_wake());
}

TEST_F(shm_ring, returned_space_wakes_a_blocked_writer)
{
    out.fill(32);
    ASSERT_TRUE(a.settle());
    b.progress();
    EXPECT_TRUE(a.would_wake());
    a.poll_descriptors();
    EXPECT_EQ(2u, out.writables);
}

TEST_F(shm_ring, fences_are_wished_for_only_around_sleeps)
{
    const uint32_t &wish = mapped_segments()[0]->sides[1].wish;

    for (int i = 0; i < 1000; i++) {
        ASSERT_TRUE(out.send("x"));
        b.poll_rings();
    }
    EXPECT_EQ(0u, wish);

    uint64_t first_sleep = b.arm();
    EXPECT_TRUE(first_sleep > 0 && first_sleep < PLAIT_UCT_FOREVER);
    EXPECT_TRUE(wish & SHM_WISH_FENCE);
    EXPECT_TRUE(b.settle());
}

TEST(shm_poll, idle_lanes_leave_the_poll_set_and_come_back)
{
    const unsigned count = 40;
    host a, b;

    for (unsigned i = 0; i < count; i++) {
        a.connect(b.device);
        b.accept();
    }

    /* A reader that never sleeps asks for a bell only on a lane that it parks. */
    std::vector<shm_segment_t *> segments = mapped_segments();
    ASSERT_TRUE(b.until([&] {
        unsigned asking = 0;
        for (shm_segment_t *segment : segments) {
            asking += (segment->sides[1].wish & SHM_WISH_FRAMES) != 0;
        }
        return asking / 2 >= count - 8;
    }));

    for (auto &lane : a.lanes) {
        ASSERT_TRUE(lane.send("back"));
    }
    EXPECT_LE(b.poll_rings(), 9u);
    while (b.poll_descriptors() != 0) {
    }
    for (auto &lane : b.lanes) {
        EXPECT_EQ(std::vector<std::string>{"back"}, lane.frames);
    }
}

/* Sleeps as a worker does. False if a sleep that should have been ended ran out. */
static bool sleep_until(host &self, const std::function<bool()> &condition)
{
    while (!condition()) {
        uint64_t allowed = self.poll_rings() != 0 ? 0 : self.arm();

        if (allowed == PLAIT_UCT_FOREVER && self.poll_descriptors(30000) == 0) {
            return false;
        }
        if (allowed != PLAIT_UCT_FOREVER && allowed != 0) {
            self.poll_descriptors(1);
        }
    }
    return true;
}

/* Single frames, and now and then a burst that fills the ring and ends the wish for fences. */
static bool take_turns(host &self, plait_lane &lane, unsigned side, unsigned turns)
{
    size_t expected = 0;
    bool awake = true;

    for (unsigned turn = 0; turn < turns && awake; turn++) {
        unsigned burst = turn % 101 == 100 ? 3 * SHM_CELLS : 1;

        if (turn % 2 == side) {
            awake = sleep_until(self, [&] {
                while (burst > 0 && lane.send("turn")) {
                    burst--;
                }
                return burst == 0;
            });
        } else {
            expected += burst;
            awake = sleep_until(self, [&] { return lane.frames.size() >= expected; });
        }
    }
    return awake;
}

static void sleeping_ping_pong(unsigned turns)
{
    host server;
    pid_t child = spawn([&] {
        host client;
        return take_turns(client, client.connect(server.device), 1, turns);
    });

    EXPECT_TRUE(take_turns(server, server.accept(), 0, turns));
    EXPECT_TRUE(succeeded(child));
}

TEST(shm_poll, no_wake_up_is_lost_between_two_sleepers)
{
    sleeping_ping_pong(6000);
}

TEST(slow_shm_poll, no_wake_up_is_lost_between_two_sleepers)
{
    sleeping_ping_pong(400000);
}
