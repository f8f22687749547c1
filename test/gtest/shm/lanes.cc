/* Making and losing shm lanes, and what a broken peer can put in them. */
#include "host.h"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <random>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

using namespace shm_test;
using frames = std::vector<std::string>;
using shm_lane = linked;

TEST(shm_connect, frames_of_a_dialler_that_exits_before_the_accept_arrive)
{
    host server;

    ASSERT_TRUE(succeeded(spawn([&] {
        host client;
        plait_lane &lane = client.connect(server.device);
        _exit(!(lane.send("small") && lane.send(pattern(8000, 1))));
        return false;
    })));

    plait_lane &lane = server.accept();
    ASSERT_TRUE(server.until([&] { return lane.failed(); }));
    EXPECT_EQ((frames{"small", pattern(8000, 1)}), lane.frames);
    EXPECT_EQ(PLAIT_ERR_RESET, lane.failure);
}

TEST(shm_connect, a_worker_that_is_gone_refuses)
{
    plait_uct_device_t gone = host().device;

    EXPECT_EQ(PLAIT_ERR_REFUSED, host().start_dial(gone));
}

TEST(shm_connect, a_malformed_address_is_unreachable)
{
    host a;
    plait_uct_device_t peer = a.device;

    peer.address_length = 255;
    EXPECT_EQ(PLAIT_ERR_UNREACHABLE, a.start_dial(peer));
}

TEST(shm_connect, a_full_backlog_is_retried)
{
    host a, b;

    for (int fd; (fd = raw_connect(b)) >= 0;) {
        close(fd);
    }
    ASSERT_EQ(PLAIT_OK, a.start_dial(b.device));
    plait_lane &lane = a.lanes.back();
    a.progress();
    EXPECT_EQ(0u, lane.writables);
    EXPECT_NE(PLAIT_UCT_FOREVER, a.arm());

    b.accepting = false;
    b.progress();
    EXPECT_TRUE(a.until([&] { return lane.writables == 1; }));
    EXPECT_FALSE(lane.failed());
}

TEST(shm_connect, a_lane_that_the_host_turns_down_fails_for_the_dialler)
{
    host a, b;
    plait_lane &lane = a.connect(b.device);

    b.accepting = false;
    b.progress();
    EXPECT_TRUE(a.until([&] { return lane.failed(); }));
}

TEST(shm_connect, another_user_is_turned_away_on_both_sides)
{
    host server;

    if (!succeeded(spawn([] { return geteuid() == 0 && setuid(12345) == 0; }))) {
        GTEST_SKIP() << "changing the user needs root";
    }

    ASSERT_TRUE(succeeded(spawn([&] {
        host client;
        return setuid(12345) == 0 && client.start_dial(server.device) == PLAIT_ERR_UNREACHABLE &&
               client.logged.find("user 0") != std::string::npos;
    })));
    ASSERT_TRUE(server.until([&] { return server.logged.find("12345") != std::string::npos; }));
    EXPECT_TRUE(server.lanes.empty());
}

TEST(shm_connect, accepting_pauses_while_descriptors_are_short)
{
    host a, b;
    rlimit before{};

    ASSERT_TRUE(a.connect(b.device).send("waited"));
    getrlimit(RLIMIT_NOFILE, &before);
    rlimit none{3, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    b.progress();
    bool spins = b.would_wake();
    setrlimit(RLIMIT_NOFILE, &before);

    EXPECT_FALSE(spins);
    EXPECT_NE(PLAIT_UCT_FOREVER, b.arm());
    EXPECT_NE(std::string::npos, b.logged.find("ulimit -n"));
    EXPECT_EQ(frames{"waited"}, b.accept().frames);
}

static plait_status_t outcome_of_hello(uint64_t word, size_t size, int seals)
{
    host server;
    int file = memfd_create("other", MFD_ALLOW_SEALING);
    int fd = raw_connect(server);
    iovec iov{&word, sizeof(word)};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{nullptr, 0, &iov, 1, control, size != 0 ? sizeof(control) : 0, 0};
    cmsghdr rights{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};

    EXPECT_EQ(0, ftruncate(file, off_t(size)));
    EXPECT_EQ(0, fcntl(file, F_ADD_SEALS, seals));
    memcpy(control, &rights, sizeof(rights));
    memcpy(control + CMSG_LEN(0), &file, sizeof(file));
    EXPECT_EQ(8, sendmsg(fd, &message, 0));
    plait_status_t status = server.accept().failure;
    close(fd);
    close(file);
    return status;
}

TEST(shm_connect, only_a_sealed_segment_of_the_right_size_is_mapped)
{
    const int sealed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    const size_t size = sizeof(shm_segment_t);

    EXPECT_EQ(PLAIT_OK, outcome_of_hello(SHM_HELLO, size, sealed));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, outcome_of_hello(SHM_HELLO + 1, size, sealed));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, outcome_of_hello(SHM_HELLO, 0, sealed));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, outcome_of_hello(SHM_HELLO, size / 2, sealed));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, outcome_of_hello(SHM_HELLO, size, F_SEAL_GROW));
    EXPECT_NE(PLAIT_OK, outcome_of_hello(SHM_HELLO, size, sealed | F_SEAL_WRITE));
}

TEST(shm_connect, a_killed_peer_wakes_a_sleeper)
{
    host server;
    pid_t child = spawn([&] {
        host client;
        client.connect(server.device);
        return pause() == 0;
    });
    plait_lane &lane = server.accept();

    ASSERT_TRUE(server.settle());
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_TRUE(server.would_wake());
    ASSERT_TRUE(server.until([&] { return lane.failed(); }));
    EXPECT_EQ(PLAIT_ERR_RESET, lane.failure);
    EXPECT_FALSE(lane.send("late"));
    EXPECT_FALSE(server.would_wake());
}

TEST_F(shm_lane, a_full_ring_is_delivered_before_the_close_is_reported)
{
    unsigned count = out.fill(32);

    out.close(true);
    b.poll_descriptors();
    EXPECT_TRUE(in.failed());
    EXPECT_EQ(count, in.frames.size());
}

TEST_F(shm_lane, an_abort_discards_what_was_sent)
{
    ASSERT_TRUE(out.send("void"));
    out.close(false);
    ASSERT_TRUE(b.until([&] { return in.failed(); }));
    EXPECT_TRUE(in.frames.empty());
}

TEST_F(shm_lane, unread_returns_the_frames_that_were_not_taken)
{
    frames sent = {"first", pattern(500, 1), "refused", pattern(3000, 2), "", "last"};

    for (auto &frame : sent) {
        ASSERT_TRUE(out.send(frame));
    }
    in.frame_limit = 2;
    b.progress();
    in.frame_limit = SIZE_MAX;
    EXPECT_TRUE(b.settle());
    EXPECT_EQ(2u, in.frames.size());

    in.close(false);
    ASSERT_TRUE(a.until([&] { return out.failed(); }));
    EXPECT_EQ(frames(sent.begin() + 2, sent.end()), out.unread());
}

TEST_F(shm_lane, segments_are_neither_inherited_nor_left_behind)
{
    EXPECT_EQ(2u, mapped_segments().size());
    EXPECT_TRUE(succeeded(spawn([] { return mapped_segments().empty(); })));
    out.close(true);
    in.close(true);
    EXPECT_TRUE(mapped_segments().empty());
}

TEST_F(shm_lane, a_frame_that_overruns_its_cell_fails_the_lane)
{
    mapped_segments()[0]->cells[0][0].header = shm_header(0, SHM_IN_CELL, SHM_INLINE + 1);
    b.progress();
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, in.failure);
    EXPECT_TRUE(in.frames.empty());
}

TEST_F(shm_lane, a_frame_that_overruns_the_data_area_fails_the_lane)
{
    shm_cell_t *cells = mapped_segments()[0]->cells[0];

    cells[0].header = shm_header(0, SHM_WIDE / SHM_LINE - 1, SHM_LINE);
    cells[1].header = shm_header(1, SHM_WIDE / SHM_LINE - 1, SHM_LINE + 1);
    b.progress();
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, in.failure);
    EXPECT_EQ(1u, in.frames.size());
}

TEST_F(shm_lane, a_claim_to_have_consumed_unsent_frames_fails_the_lane)
{
    unsigned count = out.fill(32);

    mapped_segments()[0]->sides[1].consumed = count + 1;
    EXPECT_FALSE(out.send("more"));
    a.progress();
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, out.failure);
    EXPECT_EQ(count, out.unread().size());
}

static void scribble(shm_segment_t *segment, std::mt19937_64 &random, size_t next)
{
    uint64_t noise = random();

    switch (random() % 5) {
    case 0:
        segment->cells[0][next % SHM_CELLS].header = noise << 32 | (next + 1);
        break;
    case 1:
        segment->cells[0][random() % SHM_CELLS].header = noise;
        break;
    case 2:
        segment->sides[1].consumed = uint32_t(noise % (next + SHM_CELLS));
        break;
    case 3:
        segment->sides[0].mask = uint32_t(noise);
        break;
    default:
        segment->sides[noise & 1].wish = uint32_t(noise >> 8);
    }
}

TEST(shm_corruption, noise_in_a_segment_never_leads_outside_it)
{
    unsigned caught = 0;

    for (unsigned seed = 0; seed < 100; seed++) {
        std::mt19937_64 random(seed);
        host a, b;
        plait_lane &out = a.connect(b.device);
        plait_lane &in = b.accept();
        shm_segment_t *segment = mapped_segments()[0];

        for (int step = 0; step < 50; step++) {
            out.send(pattern(random() % PLAIT_UCT_MIN_FRAME >> random() % 8, seed));
            if (random() % 8 == 0) {
                scribble(segment, random, in.frames.size());
            }
            (random() % 2 ? a : b).progress();
        }
        EXPECT_LE(out.unread().size(), size_t{SHM_CELLS}) << "seed " << seed;
        caught += in.failure == PLAIT_ERR_PROTOCOL || out.failure == PLAIT_ERR_PROTOCOL;
    }
    EXPECT_GT(caught, 0u);
}
