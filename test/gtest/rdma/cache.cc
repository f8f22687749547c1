/* The registration cache: what it saves, that it is never stale, and that it opens nothing. */
#include "common/child.h"
#include "lab.h"
#include "pages.h"

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

class cache : public Lab
{
protected:
    /* A user's `ulimit -l` may leave the cache next to nothing. */
    void connect(const Settings &settings = {})
    {
        Lab::connect(Settings{"PLAIT_TLS=rc_verbs", "PLAIT_REG_CACHE_SIZE=64MiB"} + settings);
    }

    void transfer(Buffer from, Buffer to)
    {
        copy(pattern(from.length, ++transfers), from);
        const Op receive = target().recv(to);
        finish(to_target().send(from));
        finish(receive);
        EXPECT_BYTES(from, to);
    }

    void transfer(unsigned times = 1)
    {
        for (unsigned i = 0; i < times; i++) {
            transfer(source.buffer(), sink.buffer());
        }
    }

    static unsigned watching_threads()
    {
        unsigned count = 0;

        for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;

            std::ifstream(task.path() / "comm") >> name;
            count += name == "plait-unmaps";
        }
        return count;
    }

    static std::string shown_by_plait_info()
    {
        const std::string command =
            "ASAN_OPTIONS=verify_asan_link_order=0 STRICT_VERBS=roce "
            "PLAIT_NET_DEVICES=strict* PLAIT_RC_BRINGUP_DEVICE=lo LD_PRELOAD='" +
            build_path("test/gtest/rdma/.libs/libstrict.so") + "' '" + build_path("plait_info") +
            "' -d";
        FILE *output = popen(command.c_str(), "r");
        std::string text(64 * KiB, 0);

        text.resize(fread(text.data(), 1, text.size(), output));
        pclose(output);
        return text;
    }

    static void replace_pages(Buffer buffer) { strict_replace_pages(buffer.data, buffer.length); }

    Pages source, sink;
    const strict_watch_t *sent = strict_watch(source.start, Pages::size);
    const strict_watch_t *received = strict_watch(sink.start, Pages::size);
    uint64_t transfers = 0;
};

using cache_threads = cache;

TEST_F(cache, a_buffer_sent_1000_times_is_registered_once)
{
    connect();
    NEED_HOST_CACHE(initiator());
    const uint64_t hits = cache_of(initiator()).hits;

    near().counts = {};
    for (unsigned i = 0; i < 1000; i++) {
        transfer(source.buffer().part(100, 40 * KiB), sink.buffer().part(7, 40 * KiB));
    }
    EXPECT_EQ(1U, sent->registrations);
    EXPECT_EQ(1U, received->registrations);
    EXPECT_EQ(40 * KiB * 1000, received->bytes_written);
    EXPECT_EQ(2000U, near().counts.binds);
    EXPECT_EQ(hits + 999, cache_of(initiator()).hits);
}

TEST_F(cache, one_registration_serves_receives_sends_gets_and_puts)
{
    connect();
    NEED_HOST_CACHE(initiator());
    const Pages far_pages;
    const Region regions[] = {target().map(far_pages.buffer()),
                              map_direct(target(), far_pages.buffer())};

    const Op receive = initiator().recv(source.buffer());
    finish(to_initiator().send(sink.buffer()));
    finish(receive);
    transfer();
    for (const Region &region : regions) {
        const Key key = to_target().unpack(region);

        finish(to_target().put(source.buffer(), key));
        finish(to_target().get(source.buffer(), key));
    }
    EXPECT_EQ(1U, sent->registrations);
    EXPECT_EQ(1U, received->registrations);
}

/* Regions that Plait allocates are such memory too. The region itself opens nothing here. */
TEST_F(cache, keeps_shared_memory_for_as_long_as_it_is_a_region)
{
    connect();
    source.map(MAP_SHARED | MAP_ANONYMOUS);
    for (unsigned round = 0; round < 2; round++) {
        Region region = initiator().map(source.buffer(), PLAIT_ACCESS_LOCAL);
        const unsigned registrations = sent->registrations;

        transfer(5);
        EXPECT_EQ(registrations + 1, sent->registrations);
        EXPECT_EQ(0U, sent->exposed);
        region.unmap();
        EXPECT_EQ(0U, sent->registered);
        ASSERT_EQ(0, madvise(source.start, Pages::size, MADV_REMOVE));
        replace_pages(source.buffer());
        transfer();
        EXPECT_EQ(0U, sent->registered);
    }
}

TEST_F(cache, still_watches_private_memory_that_is_a_region)
{
    connect();
    NEED_HOST_CACHE(initiator());
    const Region region = initiator().map(source.buffer());

    transfer();
    ASSERT_EQ(0, madvise(source.start, Pages::size, MADV_DONTNEED));
    replace_pages(source.buffer());
    transfer();
}

class cache_after : public cache, public testing::WithParamInterface<Change>
{
};

INSTANTIATE_TEST_SUITE_P(, cache_after, testing::ValuesIn(changes()),
                         testing::PrintToStringParamName());

TEST_P(cache_after, is_not_stale)
{
    connect();
    NEED_HOST_CACHE(initiator());
    expect_fresh_bytes(GetParam(), initiator(), to_target(), target(), replace_pages);
}

/* In a child, whose allocator can be left with a moved break. */
TEST_F(cache, is_not_stale_after_brk)
{
    Child child([&](const Channel &) {
        connect();
        if (cache_of(initiator()).host_reason != nullptr) {
            return;
        }
        transfer(2);
        auto *const start = static_cast<uint8_t *>(sbrk(MiB));
        const Buffer top(start + MiB - Pages::size, Pages::size);

        transfer(top, sink.buffer());
        const uint64_t hits = cache_of(initiator()).hits;
        transfer(top, sink.buffer());
        ASSERT_EQ(start + MiB, sbrk(-static_cast<intptr_t>(MiB)));
        ASSERT_EQ(start, sbrk(MiB));
        replace_pages(top);
        transfer(top, sink.buffer());
        EXPECT_EQ(hits + 1, cache_of(initiator()).hits);
    });

    EXPECT_EQ(0, child.wait());
}

TEST_F(cache, is_not_stale_when_a_mapping_that_went_unreported_is_watched_again)
{
    connect();
    transfer();
    const int segment = shmget(IPC_PRIVATE, Pages::size, 0600);

    ASSERT_EQ(source.start, shmat(segment, source.start, SHM_REMAP));
    shmctl(segment, IPC_RMID, nullptr);
    source.map(MAP_PRIVATE | MAP_ANONYMOUS);
    replace_pages(source.buffer());
    transfer(source.buffer().part(64 * KiB, 64 * KiB), sink.buffer().part(0, 64 * KiB));
    transfer();
}

TEST_F(cache, is_not_stale_after_more_changes_than_it_can_remember)
{
    const Pages other;

    connect();
    transfer();
    transfer(other.buffer(), sink.buffer());
    ASSERT_EQ(0, madvise(source.start, Pages::size, MADV_DONTNEED));
    replace_pages(source.buffer());
    for (unsigned i = 0; i < 1500; i++) {
        ASSERT_EQ(0, madvise(other.start, Pages::size, MADV_DONTNEED));
    }
    transfer();
}

/* The addresses are free before the kernel has reported that. */
TEST_F(cache_threads, is_not_stale_for_a_thread_that_maps_what_another_is_still_unmapping)
{
    connect();
    for (unsigned round = 0; round < 100; round++) {
        transfer();
        /* The kernel orders this before the writes below. ThreadSanitizer cannot tell, so it must
         * not see the call. */
        std::thread unmapper([&] {
            syscall(SYS_mmap, source.start, Pages::size, long{PROT_READ | PROT_WRITE},
                    long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
        });

        until([&] {
            unsigned char resident = 1;

            std::this_thread::yield();
            return mincore(source.start, 1, &resident) == 0 && (resident & 1) == 0;
        });
        replace_pages(source.buffer());
        transfer();
        unmapper.join();
    }
}

TEST_F(cache, leaves_a_mapping_whole_so_that_mremap_can_grow_it)
{
    connect();
    transfer(source.buffer().part(0, 64 * KiB), sink.buffer().part(0, 64 * KiB));
    void *grown = mremap(source.start, Pages::size, 2 * Pages::size, MREMAP_MAYMOVE);

    ASSERT_NE(MAP_FAILED, grown);
    source.map(MAP_PRIVATE | MAP_ANONYMOUS);
    munmap(grown, 2 * Pages::size);
}

TEST_F(cache, read_only_memory_is_still_sent_with_no_copy)
{
    connect();
    copy(pattern(Pages::size), source.buffer());
    ASSERT_EQ(0, mprotect(source.start, Pages::size, PROT_READ));
    const Op receive = target().recv(sink.buffer());
    finish(to_target().send(source.buffer()));
    finish(receive);
    EXPECT_BYTES(source.buffer(), sink.buffer());
    EXPECT_EQ(Pages::size, sent->bytes_read);
}

/* ---- Bounds ---- */

TEST_F(cache, keeps_what_was_used_last_within_its_size)
{
    const Pages others[3];

    connect({"PLAIT_REG_CACHE_SIZE=256KiB"});
    NEED_HOST_CACHE(initiator());
    for (const Pages &other : others) {
        transfer();
        transfer(other.buffer(), sink.buffer());
        EXPECT_EQ(256 * KiB, cache_of(initiator()).bytes);
    }
    EXPECT_EQ(1U, sent->registrations);
    transfer(others[0].buffer(), sink.buffer());
    EXPECT_EQ(0U, sent->registered);
}

TEST_F(cache, lets_go_of_unmapped_memory_with_no_further_transfer)
{
    connect();
    transfer();
    source.map(MAP_PRIVATE | MAP_ANONYMOUS);
    until([&] { return sent->registered == 0; });
}

TEST_F(cache, gives_way_where_no_more_memory_can_be_locked)
{
    const Log log;
    const Pages other;
    const strict_watch_t *mapped = strict_watch(other.start, Pages::size);

    connect();
    NEED_HOST_CACHE(initiator());
    transfer();
    strict_controls()->memlock = strict_pinned();
    const Region region = initiator().map(other.buffer());
    EXPECT_EQ(1U, mapped->registered);
    EXPECT_EQ(0U, sent->registered);
    EXPECT_EQ(0U, log.count(""));
}

/* ---- What peers can reach ---- */

TEST_F(cache, a_peer_can_read_the_bytes_of_a_send_and_only_until_it_ends)
{
    connect();
    transfer();
    EXPECT_EQ(0U, sent->exposed + received->exposed);

    const Op receive = target().recv(sink.buffer());
    size_t exposed_at_the_end = 1;
    const Op send = to_target().send(source.buffer().part(5, 100 * KiB), 0,
                                     Options().then([&] { exposed_at_the_end = sent->exposed; }));

    strict_controls()->stall = true;
    until([] { return strict_controls()->stalled > 0; });
    EXPECT_EQ(100 * KiB, sent->exposed);
    EXPECT_EQ(0U, received->exposed);
    strict_controls()->stall = false;
    finish(send);
    finish(receive);
    EXPECT_EQ(0U, exposed_at_the_end);
}

TEST_F(cache, no_two_peers_know_a_buffer_by_the_same_address)
{
    connect();
    NEED_HOST_CACHE(initiator());
    Peer third(target().context());
    const Endpoint &to_third = initiator().connect(third);
    uint64_t places[2][2];

    for (auto &round : places) {
        transfer();
        round[0] = sent->last_exposed_at;
        const Op receive = third.recv(sink.buffer());
        finish(to_third.send(source.buffer()));
        finish(receive);
        round[1] = sent->last_exposed_at;
    }
    EXPECT_NE(places[0][0], places[0][1]);
    EXPECT_EQ(places[0][0], places[1][0]);
    EXPECT_EQ(places[0][1], places[1][1]);
    EXPECT_EQ(2U, sent->registrations);
}

TEST_F(cache, the_address_that_a_cancelled_send_gave_out_is_not_used_again)
{
    connect();
    transfer();
    const Op receive = target().recv(sink.buffer());
    const Op send = to_target().send(source.buffer());

    strict_controls()->stall = true;
    until([] { return strict_controls()->stalled > 0; });
    const uint64_t place = sent->last_exposed_at;
    send.cancel();
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(send));
    EXPECT_EQ(0U, sent->exposed + sent->registered);
    strict_controls()->stall = false;
    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, wait(receive));
    chat_until([&] { return is_on("rc_verbs"); });
    transfer();
    EXPECT_NE(place, sent->last_exposed_at);
}

TEST_F(cache, a_device_without_windows_registers_each_send_and_says_so)
{
    near().limits.device_cap_flags = far().limits.device_cap_flags = 0;
    connect();
    NEED_HOST_CACHE(initiator());
    transfer(3);
    EXPECT_EQ(3U, sent->registrations);
    EXPECT_EQ(0U, sent->registered);
    EXPECT_EQ(1U, received->registrations);
    EXPECT_STREQ("a device has no memory windows", cache_of(initiator()).send_reason);
}

TEST_F(cache, a_window_ends_with_its_send_though_its_device_has_failed)
{
    Lab::connect({"PLAIT_REG_CACHE_SIZE=64MiB"});
    for (const bool lost : {false, true}) {
        chat_until([&] { return is_on("rc_verbs"); });
        copy(pattern(Pages::size, lost), source.buffer());
        const Op receive = target().recv(sink.buffer());
        const Op send = to_target().send(source.buffer());

        strict_controls()->stalled = 0;
        strict_controls()->stall = true;
        until([] { return strict_controls()->stalled > 0; });
        lost ? strict_lose(&near()) : strict_fail_queue_pairs(&near());
        strict_controls()->stall = false;
        finish(send);
        EXPECT_EQ(0U, sent->exposed);
        finish(receive);
        EXPECT_BYTES(source.buffer(), sink.buffer());
        transfer();
    }
}

TEST_F(cache, only_memory_that_no_peer_writes_has_relaxed_ordering)
{
    connect();
    const Region plain = initiator().map(source.buffer());
    const Region direct = map_direct(target(), sink.buffer());

    transfer();
    EXPECT_EQ(sent->registered, sent->relaxed);
    EXPECT_EQ(1U, received->registered);
    EXPECT_EQ(0U, received->relaxed);
}

/* ---- The thread ---- */

TEST_F(cache, its_thread_runs_from_the_first_cached_buffer_to_the_last_context)
{
    start({"PLAIT_TLS=rc_verbs", "PLAIT_REG_CACHE_SIZE=64MiB"});
    NEED_HOST_CACHE(initiator());
    transfer(Bytes(8), Bytes(8));
    until([] { return watching_threads() == 0; });
    transfer();
    EXPECT_EQ(1U, watching_threads());
    TearDown();
    until([] { return watching_threads() == 0; });
}

TEST_F(cache, turned_off_it_has_no_thread_and_keeps_nothing)
{
    connect({"PLAIT_REG_CACHE=n"});
    transfer(3);
    until([] { return watching_threads() == 0; });
    EXPECT_EQ(6U, sent->registrations + received->registrations);
    EXPECT_EQ(0U, sent->registered + received->registered);
    EXPECT_STREQ("PLAIT_REG_CACHE=n", cache_of(initiator()).reason);
}

TEST_F(cache, a_forked_child_has_a_cache_of_its_own_and_can_exit_with_it)
{
    connect();
    NEED_HOST_CACHE(initiator());
    transfer();
    Child child([&](const Channel &) {
        EXPECT_EQ(0U, watching_threads());
        const Settings settings = {"PLAIT_TLS=rc_verbs", "PLAIT_NET_DEVICES=strict0*",
                                   "PLAIT_RC_BRINGUP_DEVICE=lo", "PLAIT_LANE_TIMEOUT=60s",
                                   "PLAIT_REG_CACHE_SIZE=1MiB"};
        Peer one(settings), other(settings);

        expect_fresh_bytes(changes()[0], one, one.connect(other), other, replace_pages);
        _exit(HasFailure());
    });

    EXPECT_EQ(0, child.wait());
    transfer();
    EXPECT_EQ(1U, sent->registrations);
}

/* Such a child runs no fork handler, and so keeps the descriptor. */
TEST_F(cache, munmap_does_not_wait_for_a_child_that_outlives_the_last_context)
{
    Child child([&](const Channel &) {
        connect();
        transfer();
        const long holder = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

        if (holder == 0) {
            syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
            syscall(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
            syscall(SYS_exit_group, 0);
        }
        ASSERT_GT(holder, 0);
        TearDown();
        source.map(MAP_PRIVATE | MAP_ANONYMOUS);
        kill(static_cast<pid_t>(holder), SIGKILL);
        waitpid(static_cast<pid_t>(holder), nullptr, 0);
    });

    EXPECT_EQ(0, child.wait());
}

TEST_F(cache, where_userfaultfd_is_forbidden_it_registers_each_time_and_says_so)
{
    Child child([&](const Channel &) {
        forbid(SYS_userfaultfd);
        connect();
        transfer(3);
        EXPECT_EQ(0U, watching_threads());
        EXPECT_EQ(0U, cache_of(initiator()).bytes + cache_of(target()).bytes);
        EXPECT_NE(std::string::npos,
                  shown_by_plait_info().find("host buffers are registered for each transfer: "
                                             "userfaultfd is forbidden"));
    });

    EXPECT_EQ(0, child.wait());
}
