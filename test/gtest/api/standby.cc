/* The progress thread as a guest: what goes on in the application's absence, and what it leaves
 * alone. */
#include "common/threads.h"
#include "shapes.h"

#include <atomic>
#include <csignal>
#include <poll.h>
#include <thread>
#include <unistd.h>

namespace
{

/* Waits without a call of Plait's on any worker. */
void while_computing(const std::function<bool()> &condition, Caller caller = Caller())
{
    withdraw_all();
    until(condition, default_patience, caller);
}

bool has_ended(const Op &op)
{
    return plait_op_status(op.raw()) != PLAIT_PENDING;
}

/* Waits for a stretch in which no progress thread has woken. One that polled would never have it.
 */
void await_sleep(Caller caller = Caller())
{
    uint64_t wakings = progress_thread_wakings(), since = now();

    while_computing(
        [&] {
            const uint64_t at = now(), latest = progress_thread_wakings();

            if (latest != wakings || !progress_threads_sleep()) {
                wakings = latest;
                since = now();
            }
            return at > since + 50 * millisecond;
        },
        caller);
}

} // namespace

class standby_thread : public PairTest
{
protected:
    void SetUp() override
    {
        configure({"PLAIT_PROGRESS_THREAD=y"});
        warm_up();
    }
};
RUN_OVER(standby_thread, paths_named({"shm_wireup", "tcp4_wireup", "tls_wireup"}));

TEST_P(standby_thread, moves_a_large_message_while_both_sides_compute)
{
    const Bytes sent = pattern(16 * MiB);
    Bytes received(sent.size());

    const Op receive = target().recv(received, 0, PLAIT_TAG_EXACT, Options().polled());
    const Op send = to_target().send(sent, 0, Options().polled());

    while_computing([&] { return has_ended(send) && has_ended(receive); });
    EXPECT_BYTES(sent, received);
}

TEST_P(standby_thread, wakes_for_what_is_posted_while_it_sleeps)
{
    const Bytes sent = pattern(large);
    Bytes received(sent.size());
    const Op send = to_target().send(sent, 0, Options().polled());
    await_sleep();

    const Op receive = target().recv(received, 0, PLAIT_TAG_EXACT, Options().polled());
    const Op late = target().recv({}, 1, PLAIT_TAG_EXACT, Options().polled().timeout(millisecond));

    while_computing([&] { return has_ended(send) && has_ended(receive) && has_ended(late); });
    EXPECT_BYTES(sent, received);
    EXPECT_EQ(PLAIT_ERR_DEADLINE, plait_op_status(late.raw()));
}

TEST_P(standby_thread, takes_over_each_time_that_the_application_leaves)
{
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);

    for (unsigned round = 0; round < 200; round++) {
        target().pause();
        for (unsigned call = 0; call < round % 7; call++) {
            plait_worker_progress(target().worker());
        }
        ASSERT_EQ(round, wait(to_target().fetch_add(key, 1)));
    }
}

TEST_P(standby_thread, sleeps_beside_a_signal_that_the_application_has_not_taken)
{
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);

    plait_worker_signal(target().worker());
    await_sleep();

    initiator().resume();
    EXPECT_EQ(0U, wait(to_target().fetch_add(key, 1)));
    EXPECT_EQ(PLAIT_ERR_BUSY, plait_worker_arm(target().worker()));
}

TEST_P(standby_thread, sleeps_beside_an_application_that_sleeps_and_never_takes_its_event)
{
    pollfd descriptor = {target().info().fd, POLLIN, 0};

    for (unsigned round = 0; round < 100; round++) {
        const Op receive = target().recv({});
        fall_asleep(target());
        if (round == 0) {
            await_sleep();
        }
        target().pause();
        initiator().resume();

        finish(to_target().send({}, 0, PLAIT_OP_SYNC));

        ASSERT_EQ(1, poll(&descriptor, 1, default_patience / millisecond));
        target().resume();
        finish(receive);
    }
}

TEST_P(standby_thread, takes_no_signal_but_for_its_own_faults)
{
    await_sleep(); /* a thread that has not yet run blocks everything */
    ASSERT_EQ(2U, progress_threads().size());
    for (const std::string &thread : progress_threads()) {
        const uint64_t blocked = std::stoull(thread_status(thread, "SigBlk"), nullptr, 16);

        for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGPIPE, SIGUSR1, SIGRTMIN}) {
            EXPECT_NE(0U, blocked >> (signal - 1) & 1) << signal;
        }
        for (const int signal : {SIGSEGV, SIGBUS, SIGSYS}) {
            EXPECT_EQ(0U, blocked >> (signal - 1) & 1) << signal;
        }
    }
}

TEST_P(standby_thread, goes_on_serving_while_children_are_forked_and_destroy_what_they_inherit)
{
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);
    target().pause();

    for (unsigned round = 0; round < 10; round++) {
        const Fetch fetch = to_target().fetch_add(key, 1);
        Child child([&](const Channel &) {
            plait_worker_lock(target().worker());
            plait_worker_unlock(target().worker());
            EXPECT_EQ(PLAIT_ERR_INVALID, plait_worker_start_thread(target().worker()));
            plait_worker_destroy(target().worker());
        });

        ASSERT_EQ(round, wait(fetch));
        ASSERT_EQ(0, child.wait());
    }
    EXPECT_EQ(0U, to_target().counters().failovers);
}

TEST_P(standby_thread, notices_a_dead_peer_and_leaves_the_callback_to_the_application)
{
    Child victim([&](const Channel &parent) {
        const Peer peer(path().settings);
        parent.tell(peer.address());
        parent.hear();
    });
    Endpoint &to_victim = initiator().connect(victim.hear());
    finish(to_victim.send({}));
    finish(to_victim.flush());
    const Op receive = to_victim.recv({}, 0, PLAIT_TAG_EXACT, Options().polled());

    withdraw_all();
    victim.kill();

    while_computing([&] { return has_ended(receive); });
    EXPECT_EQ(PLAIT_ERR_RESET, plait_op_status(receive.raw()));
    EXPECT_EQ(PLAIT_OK, to_victim.failure);
    initiator().resume();
    EXPECT_EQ(PLAIT_ERR_RESET, to_victim.wait_for_failure());
}

/* The request comes on a lane that only the descriptors report, between the call that wakes the
 * thread and the thread's waking, which a signal handler delays. The worker's next timer would
 * bring the request to light, so the thread must not be found asleep before it. */
TEST(standby_thread_over_tcp, serves_what_arrives_just_after_the_applications_last_call)
{
    Child child([](const Channel &) {
        static std::atomic<bool> held{false};
        (void)signal(SIGTRAP, [](int) {
            for (held = true; held;) {
                usleep(10);
            }
        });
        const Settings patient = {"PLAIT_TLS=tcp", "PLAIT_YIELD=n", "PLAIT_LANE_TIMEOUT=1000s",
                                  "PLAIT_PEER_TIMEOUT=10000s"};
        Peer initiator(patient), target(patient, PLAIT_THREAD_MULTI);
        const Region counter = target.map(8);
        const Endpoint &endpoint = initiator.connect(target);
        const Key key = endpoint.unpack(counter);
        must(plait_worker_start_thread(target.worker()));
        const std::string thread = progress_threads().at(0);
        const auto added = [&] { return __atomic_load_n(&counter.word(), __ATOMIC_RELAXED); };
        wait(endpoint.fetch_add(key, 1));

        for (unsigned round = 1; round < 10; round++) {
            for (unsigned call = 0; call < 2000; call++) { /* until the lane counts as quiet */
                progress();
            }
            await_sleep();
            ASSERT_EQ(0, tgkill(getpid(), std::stoi(thread_status(thread, "Pid")), SIGTRAP));
            while_computing([] { return held.load(); });

            plait_worker_progress(target.worker());
            const Fetch fetch = endpoint.fetch_add(key, 1);
            initiator.resume();
            progress();
            held = false;

            uint64_t wakings = 0, since = now();
            until([&] {
                const uint64_t at = now(), latest = progress_thread_wakings();
                const bool sleeps = latest == wakings && progress_threads_sleep();
                wakings = latest;
                since = sleeps ? since : now();
                return added() > round || at > since + 400 * millisecond;
            });
            ASSERT_EQ(round + 1, added());
            ASSERT_EQ(round, wait(fetch));
            target.resume();
        }
    });

    EXPECT_EQ(0, child.wait());
}

/* As an exit handler does when a callback has called exit(). */
TEST(standby_thread_at_the_end, stops_although_it_waits_for_the_thread_that_destroys_its_worker)
{
    Child child([](const Channel &) {
        Peer peer({"PLAIT_PROGRESS_THREAD=y"});
        plait_worker_lock(peer.worker());
        plait_worker_progress(peer.worker());
        const uint64_t wakings = progress_thread_wakings(), since = now();

        /* It wakes as long as it waits for a bias, but not for a mutex. */
        while_computing([&] {
            return progress_thread_wakings() > wakings + 10 || now() - since > 200 * millisecond;
        });
        peer.destroy_worker();
    });

    EXPECT_EQ(0, child.wait());
}

TEST(standby_thread_at_the_end, is_refused_to_a_callback_of_a_worker_that_is_being_destroyed)
{
    struct Starter {
        plait_op_t op;
        plait_worker_t *worker;
        plait_status_t status;
    };
    Peer peer({}, PLAIT_THREAD_MULTI);
    Starter starter = {{}, peer.worker(), PLAIT_PENDING};
    auto params = sized<plait_op_params_t>();
    params.callback = [](plait_op_t *op) {
        auto *self = reinterpret_cast<Starter *>(op);
        self->status = plait_worker_start_thread(self->worker);
    };
    ASSERT_EQ(PLAIT_PENDING, plait_tag_recv(peer.worker(), nullptr, 0, 0, 0, &params, &starter.op));

    peer.destroy_worker();

    EXPECT_EQ(PLAIT_ERR_INVALID, starter.status);
}

TEST(late_thread, only_a_worker_with_a_lock_can_get_one_and_it_gets_one_only)
{
    const Peer single, multi({}, PLAIT_THREAD_MULTI);

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_worker_start_thread(single.worker()));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "PLAIT_THREAD_MULTI", plait_last_error());
    std::thread rival([&] { EXPECT_EQ(PLAIT_OK, plait_worker_start_thread(multi.worker())); });
    EXPECT_EQ(PLAIT_OK, plait_worker_start_thread(multi.worker()));
    rival.join();

    until([] { return progress_threads().size() == 1; });
}

TEST(late_thread, atomics_are_atomic_among_it_the_applications_progress_and_a_peer_that_maps)
{
    constexpr unsigned rounds = 2000;
    const Peer target({}, PLAIT_THREAD_MULTI);
    const Region counter = target.allocate(8);
    const Bytes address = target.address();
    std::atomic<uint64_t> mapped_adds{0};
    std::atomic<bool> done{false};
    must(plait_worker_start_thread(target.worker()));

    std::thread mapper([&] {
        Peer peer({"PLAIT_TLS=shm"});
        const Endpoint &endpoint = peer.connect(address);
        const Key key = endpoint.unpack(counter);
        EXPECT_NE(nullptr, key.info().pointer);
        for (; !done; mapped_adds++) {
            wait(endpoint.fetch_add(key, 1));
        }
    });
    Peer remote({"PLAIT_TLS=tcp"});
    const Endpoint &endpoint = remote.connect(address);
    const Key key = endpoint.unpack(counter);
    for (unsigned round = 0; round < rounds; round++) {
        round / 100 % 2 == 0 ? target.pause() : target.resume();
        wait(endpoint.fetch_add(key, 1));
    }
    done = true;
    mapper.join();

    EXPECT_EQ(rounds + mapped_adds, counter.word());
}

TEST(standby, a_program_may_unload_the_library_and_exit_while_its_progress_threads_work)
{
    const std::string program = build_path("test/gtest/api/leaver");
    Child child([&](const Channel &) {
        setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* it frees nothing, on purpose */
        execl(program.c_str(), program.c_str(), build_path(".libs/libplait.so").c_str(), nullptr);
        FAIL() << "cannot run " << program;
    });

    EXPECT_EQ(0, child.wait());
}
