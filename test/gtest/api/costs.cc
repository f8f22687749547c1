/* What a small message does not cost: an allocation, or a system call on shm. */
#include "shapes.h"

#include <csignal>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{
thread_local unsigned long allocations;
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
extern "C" void __sanitizer_malloc_hook(const volatile void *, size_t)
{
    allocations++;
}
#else
extern "C" {
void *__libc_malloc(size_t length);
void *__libc_calloc(size_t count, size_t length);
void *__libc_realloc(void *old, size_t length);
void *__libc_memalign(size_t alignment, size_t length);

void *malloc(size_t length) noexcept
{
    allocations++;
    return __libc_malloc(length);
}

void *calloc(size_t count, size_t length) noexcept
{
    allocations++;
    return __libc_calloc(count, length);
}

void *realloc(void *old, size_t length) noexcept
{
    allocations++;
    return __libc_realloc(old, length);
}

void *aligned_alloc(size_t alignment, size_t length) noexcept
{
    allocations++;
    return __libc_memalign(alignment, length);
}
}
#endif

namespace
{

constexpr unsigned exchanges = 5000;

/* Small messages each way, one expected and one not. It uses Plait directly, as Op allocates. */
void exchange(Pair &pair, unsigned count)
{
    plait_worker_t *workers[] = {pair.initiator().worker(), pair.target().worker()};
    const auto spin = [&](const plait_op_t &op) {
        while (plait_op_status(&op) == PLAIT_PENDING) {
            plait_worker_progress(workers[1]);
            plait_worker_progress(workers[0]);
        }
        must(op.status);
    };
    const Options patient = Options().timeout(default_patience);

    for (uint64_t round = 0, received = 0; round < count; round++) {
        plait_op_t there, back, expected, unexpected;
        plait_tag_recv(workers[1], &received, 8, 1, PLAIT_TAG_EXACT, &patient.params, &expected);
        plait_tag_send(pair.to_initiator().raw(), &round, 8, 2, &patient.params, &back);
        plait_tag_send(pair.to_target().raw(), &round, 8, 1, &patient.params, &there);
        spin(expected);
        plait_tag_recv(workers[0], &received, 8, 2, PLAIT_TAG_EXACT, &patient.params, &unexpected);
        spin(unexpected);
        spin(there);
        spin(back);
    }
}

/* Follows a traced child from one stop by SIGSTOP to the next, and counts its system calls. */
unsigned count_system_calls(pid_t child)
{
    int status = 0;
    unsigned stops = 0;
    waitpid(child, &status, 0);
    do {
        ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
        waitpid(child, &status, 0);
        stops++;
    } while (WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);

    EXPECT_TRUE(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP) << status;
    return stops / 2;
}

} // namespace

using small_messages = PairTest;
RUN_OVER(small_messages, each_transport());

TEST_P(small_messages, allocate_nothing_once_the_pools_are_warm)
{
    const unsigned long at_first = allocations;
    const Peer unused(target().context());
    ASSERT_GT(allocations, at_first) << "allocations are not being counted";
    warm_up();

    /* Timing decides when a pool is first needed, so it may be in any one run. */
    unsigned long made = 1;
    for (unsigned run = 0; run < 5 && made > 0; run++) {
        const unsigned long before = allocations;
        exchange(pair(), exchanges);
        made = allocations - before;
    }

    EXPECT_EQ(0U, made);
}

TEST(small_messages_on_shm, make_no_system_call_of_their_own)
{
    Child traced([](const Channel &parent) {
        Pair pair(paths_named({"shm_wireup"}).at(0));
        pair.warm_up();
        exchange(pair, exchanges);
        const bool traceable = ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0;
        parent.tell(buffer_of(traceable));
        if (traceable) {
            (void)raise(SIGSTOP);
            exchange(pair, exchanges);
            (void)raise(SIGSTOP);
        }
    });
    if (traced.hear() == Bytes{false}) {
        GTEST_SKIP() << "this system does not allow ptrace";
    }

    /* What remains is the poll of the descriptors every few milliseconds. */
    const unsigned calls = count_system_calls(traced.pid());
    RecordProperty("system_calls", static_cast<int>(calls));
    EXPECT_LT(calls, exchanges / 10);
}
