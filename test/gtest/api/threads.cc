/* Thread modes, shared contexts and the progress thread. Meant for ThreadSanitizer too. */
#include "shapes.h"

#include <atomic>
#include <dirent.h>
#include <mutex>
#include <poll.h>
#include <thread>

namespace
{

/* Runs `body` on several threads, which drive no worker unless they enrol it. */
void on_threads(unsigned count, const std::function<void(unsigned index)> &body)
{
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < count; index++) {
        threads.emplace_back([&body, index] {
            try {
                body(index);
            } catch (const std::exception &error) {
                ADD_FAILURE() << "thread " << index << " gave up: " << error.what();
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

unsigned thread_count()
{
    unsigned count = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (const dirent *entry = readdir(tasks)) {
        count += entry->d_name[0] != '.';
    }
    closedir(tasks);
    return count;
}

} // namespace

using threads = PairTest;
RUN_OVER(threads, each_transport());

TEST_P(threads, many_post_and_make_progress_on_one_worker_at_once)
{
    constexpr unsigned rounds = 150;
    configure({}, PLAIT_THREAD_MULTI);
    const Region counter = target().map(8);
    const Key key = to_target().unpack(counter);

    on_threads(4, [&](unsigned thread) {
        initiator().resume();
        target().resume();
        for (unsigned round = 0; round < rounds; round++) {
            const Bytes sent = pattern(round % 30 == 0 ? large : small, round * 4 + thread);
            Bytes received(sent.size());
            const Options options = round % 2 == 0 ? Options() : Options().polled();
            const Op doomed = target().recv({}, UINT64_MAX, PLAIT_TAG_EXACT, options);
            const Op send = to_target().send(sent, thread, options);
            finish(target().recv(received, thread, PLAIT_TAG_EXACT, options));
            finish(send);
            ASSERT_BYTES(sent, received);

            doomed.cancel();
            wait(to_target().fetch_add(key, 1, options));
            ASSERT_EQ(PLAIT_ERR_CANCELED, wait(doomed));
        }
        finish(initiator().flush());
    });

    EXPECT_EQ(4 * rounds, counter.word());
}

TEST_P(threads, each_that_waits_is_woken_when_another_completes_its_operation)
{
    constexpr unsigned waiters = 3, rounds = 100;
    configure({}, PLAIT_THREAD_MULTI);
    warm_up();
    const Options patient = Options(PLAIT_OP_SYNC).polled().timeout(default_patience);

    on_threads(2 * waiters, [&](unsigned thread) {
        const Peer &peer = thread < waiters ? target() : initiator();
        for (unsigned round = 0; round < rounds; round++) {
            const Op op = thread < waiters ? peer.recv({}, thread, PLAIT_TAG_EXACT,
                                                       Options().polled().timeout(default_patience))
                                           : to_target().send({}, thread - waiters, patient);
            ASSERT_EQ(PLAIT_OK, plait_op_wait(peer.worker(), op.raw()));
        }
    });
}

TEST_P(threads, the_workers_lock_nests_and_excludes_callbacks)
{
    constexpr unsigned rounds = 500;
    configure({}, PLAIT_THREAD_MULTI);
    warm_up();
    unsigned shared = 0;
    target().handle(1, [&](plait_message_t *) { shared++; });

    on_threads(3, [&](unsigned) {
        initiator().resume();
        target().resume();
        for (unsigned round = 0; round < rounds; round++) {
            finish(to_target().am_send(1, {}));
            progress();
            plait_worker_lock(target().worker());
            plait_worker_lock(target().worker());
            plait_worker_unlock(target().worker());
            shared++;
            plait_worker_unlock(target().worker());
        }
    });

    finish(to_target().flush());
    EXPECT_EQ(2 * 3 * rounds, shared);
}

TEST_P(threads, a_serialized_worker_moves_from_one_to_another)
{
    configure({}, PLAIT_THREAD_SERIALIZED);
    std::mutex turn;
    uint64_t sent = 0;

    on_threads(3, [&](unsigned) {
        for (unsigned round = 0; round < 100; round++) {
            const std::lock_guard<std::mutex> mine(turn);
            initiator().resume();
            target().resume();
            uint64_t received = 0;
            finish(to_target().send(buffer_of(++sent)));
            finish(target().recv(buffer_of(received)));
            ASSERT_EQ(sent, received);
        }
    });
}

TEST_P(threads, one_that_sleeps_on_a_serialized_worker_is_woken_when_another_makes_progress)
{
    configure({}, PLAIT_THREAD_SERIALIZED);
    warm_up();
    pollfd entry{target().info().fd, POLLIN, 0};
    on_threads(1, [&](unsigned) {
        target().resume();
        fall_asleep(target());
    });

    plait_worker_progress(target().worker());

    EXPECT_EQ(1, poll(&entry, 1, 0));
}

TEST_P(threads, each_has_a_worker_of_its_own_on_shared_contexts)
{
    constexpr unsigned rounds = 200;
    const Region counter = target().map(8);

    on_threads(3, [&](unsigned) {
        Peer from(initiator().context()), to(target().context());
        const Endpoint &endpoint = from.connect(to);
        const Key key = endpoint.unpack(counter);
        for (unsigned round = 0; round < rounds; round++) {
            const Region region = round % 20 == 0 ? to.allocate(small) : to.map(small);
            finish(endpoint.put(pattern(small, round), endpoint.unpack(region)));
            ASSERT_BYTES(pattern(small, round), region);
            wait(endpoint.fetch_add(key, 1));
            __atomic_fetch_add(&counter.word(), 1, __ATOMIC_RELAXED);
        }
    });

    EXPECT_EQ(2 * 3 * rounds, counter.word());
}

TEST(thread_safety, contexts_come_and_go_at_once_and_each_thread_has_its_own_last_error)
{
    on_threads(3, [](unsigned thread) {
        const std::string value = "bad" + std::to_string(thread);
        for (unsigned round = 0; round < 5; round++) {
            const Peer peer;
            plait_context_t *context = nullptr;
            ASSERT_EQ(PLAIT_ERR_INVALID, create_context({"PLAIT_MAX_LANES=" + value}, &context));
            std::this_thread::yield();
            EXPECT_PRED_FORMAT2(testing::IsSubstring, value.c_str(), plait_last_error());
        }
    });
}

TEST(thread_safety, a_sleeper_holds_no_lock_and_a_signal_ends_its_sleep)
{
    const Peer peer({}, PLAIT_THREAD_MULTI);
    std::atomic<unsigned> asked{0}, woken{0};

    on_threads(2, [&](unsigned thread) {
        for (unsigned round = 1; round <= 200; round++) {
            if (thread == 0) {
                until([&] { return woken == round - 1; });
                EXPECT_FALSE(peer.probe(0));
                asked = round;
                plait_worker_signal(peer.worker());
                continue;
            }
            while (asked < round) {
                ASSERT_EQ(PLAIT_OK,
                          plait_worker_wait(peer.worker(), default_patience / millisecond));
            }
            woken = round;
        }
    });
}

/* The target computes: the test never makes progress on it unless it says so. */
class progress_thread : public PairTest
{
protected:
    void SetUp() override
    {
        configure({"PLAIT_PROGRESS_THREAD=y"});
        to_target();
        target().pause();
    }
};
RUN_OVER(progress_thread, paths_named({"shm_wireup", "tcp4"}));

TEST_P(progress_thread, serves_one_sided_operations_for_a_target_that_computes)
{
    const Region region = target().map(large), counter = target().map(8);
    const Key key = to_target().unpack(region), word = to_target().unpack(counter);

    for (const size_t length : {small, large}) {
        Bytes fetched(length);
        finish(to_target().put(pattern(length), key));
        finish(to_target().get(fetched, key));
        EXPECT_BYTES(pattern(length), fetched);
    }
    for (unsigned round = 0; round < 300; round++) {
        finish(to_target().atomic({PLAIT_ATOMIC_ADD, 8, 1}, word));
        __atomic_fetch_add(&counter.word(), 1, __ATOMIC_RELAXED);
    }
    finish(to_target().flush());
    EXPECT_EQ(600U, wait(to_target().fetch_add(word, 0)));
}

TEST_P(progress_thread, leaves_callbacks_to_the_application_and_wakes_it_for_them)
{
    const std::thread::id application = std::this_thread::get_id();
    std::vector<uint8_t> order;
    target().handle(1, [&](plait_message_t *message) {
        EXPECT_EQ(application, std::this_thread::get_id());
        order.push_back(*static_cast<const uint8_t *>(message->header));
    });
    const Op receive = target().recv({});
    for (uint8_t index = 1; index <= 3; index++) {
        finish(to_target().am_send(1, buffer_of(index)));
    }
    finish(to_target().send({}, 0, PLAIT_OP_SYNC));
    EXPECT_TRUE(order.empty());
    EXPECT_EQ(0U, receive.callbacks());

    EXPECT_EQ(PLAIT_OK, plait_worker_wait(target().worker(), default_patience / millisecond));
    target().resume();

    finish(receive);
    EXPECT_BYTES(Bytes({1, 2, 3}), order);
}

TEST_P(progress_thread, stops_writing_when_the_application_unmaps)
{
    const Bytes sent(4 * MiB, 1);
    for (unsigned steps = 0; steps < 400; steps += 1 + steps) {
        Region region = target().map(sent.size());
        const Key key = to_target().unpack(region);
        const Op put = to_target().put(sent, key);
        for (unsigned step = 0; step < steps; step++) {
            progress();
        }

        region.unmap();
        fill(region, 2);

        const plait_status_t status = wait(put);
        EXPECT_TRUE(status == PLAIT_OK || status == PLAIT_ERR_ACCESS) << status;
        finish(to_target().flush());
        EXPECT_TRUE(all_are(region, 2));
    }
}

TEST(thread_safety, a_worker_has_a_thread_only_if_asked_and_only_while_it_lives)
{
    /* A sanitizer starts a thread of its own along with the process's first. */
    on_threads(1, [](unsigned) {});
    const Peer plain({}, PLAIT_THREAD_MULTI);
    Peer served({"PLAIT_PROGRESS_THREAD=y"});
    progress_for(5 * millisecond);
    const unsigned with_one = thread_count();

    const Peer another({}, PLAIT_THREAD_MULTI);
    EXPECT_LE(thread_count(), with_one);

    served.destroy_worker();
    until([&] { return thread_count() < with_one; });
}
