/* Runs the simulator over a range of seeds, and says how to replay one that fails. */
#include "model.h"

#include <charconv>
#include <csignal>
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/time.h>
#include <unistd.h>

namespace
{

constexpr uint64_t DEFAULT_SEEDS = 2000;
constexpr unsigned MAX_FAILURES = 10;
constexpr time_t CPU_SECONDS_A_SEED = 30;
constexpr unsigned SECONDS_A_SEED = 240; /* a deadlock uses no CPU */

char replay_hint[160];

uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    if (text == nullptr || *text == '\0') {
        return otherwise;
    }
    uint64_t value = 0;
    const char *end = text + strlen(text);
    const auto result = std::from_chars(text, end, value);
    if (result.ec != std::errc() || result.ptr != end) {
        throw std::invalid_argument(std::string(name) + "=" + text + " is not a whole number");
    }
    return value;
}

void name_the_seed()
{
    (void)!write(STDERR_FILENO, replay_hint, strlen(replay_hint));
}

void on_fatal_signal(int number)
{
    static const char crashed[] = "violation: the run crashed or hung\n";
    name_the_seed();
    (void)!write(STDERR_FILENO, crashed, sizeof(crashed) - 1);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

/* A crash or an endless loop in the core also has to say which seed caused it. */
std::string run(uint64_t seed, bool tracing, sim::Totals &totals)
{
    (void)snprintf(replay_hint, sizeof(replay_hint),
                   "seed %lu failed; to replay it with a trace: PLAIT_TEST_SEED=%lu sim_test\n",
                   seed, seed);
    const itimerval limit{{0, 0}, {CPU_SECONDS_A_SEED, 0}};
    setitimer(ITIMER_VIRTUAL, &limit, nullptr);
    alarm(SECONDS_A_SEED);
    return sim::run_seed(seed, tracing, totals);
}

class simulator : public testing::Test
{
protected:
    void SetUp() override
    {
        /* Otherwise a run spends most of its time on page faults. */
        mallopt(M_TRIM_THRESHOLD, 256 << 20);
        mallopt(M_MMAP_THRESHOLD, 32 << 20);
        for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGVTALRM, SIGALRM}) {
            (void)signal(number, on_fatal_signal);
        }
    }
};

TEST_F(simulator, guarantees_hold_under_random_work_and_faults)
{
    const uint64_t only = setting("PLAIT_TEST_SEED", UINT64_MAX);
    const bool replay = only != UINT64_MAX;
    const uint64_t first = replay ? only : setting("PLAIT_TEST_FIRST_SEED", 0);
    const uint64_t count = replay ? 1 : setting("PLAIT_TEST_SEEDS", DEFAULT_SEEDS);
    sim::Totals totals;
    uint64_t passed = 0;
    unsigned failed = 0;
    for (uint64_t i = 0; i < count && failed < MAX_FAILURES; i++) {
        const std::string violation = run(first + i, replay, totals);
        passed += violation.empty() ? 1U : 0U;
        failed += violation.empty() ? 0U : 1U;
        EXPECT_TRUE(violation.empty()) << replay_hint << "violation: " << violation;
    }
    printf("%lu seeds from %lu passed: %lu operations, %lu faults, %lu records replayed, "
           "%lu bytes moved by RDMA, %lu endpoints failed, silent rails paused up to %.1f ms\n",
           passed, first, totals.operations, totals.faults, totals.replays, totals.moved,
           totals.failed_endpoints, sim::seconds(totals.longest_pause) * 1000);
}

TEST_F(simulator, a_seed_runs_alike_whatever_ran_before_it)
{
    constexpr uint64_t SEEDS = 30;
    uint64_t fingerprints[SEEDS] = {};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        sim::Totals totals;
        ASSERT_EQ("", run(seed, false, totals)) << replay_hint;
        fingerprints[seed] = totals.fingerprint;
    }
    for (uint64_t seed = SEEDS; seed-- != 0;) {
        sim::Totals totals;
        ASSERT_EQ("", run(seed, false, totals)) << replay_hint;
        EXPECT_EQ(fingerprints[seed], totals.fingerprint) << "seed " << seed;
    }
}

} // namespace

/* AddressSanitizer calls this before it reports. */
extern "C" PLAIT_API void __asan_on_error()
{
    name_the_seed();
}
