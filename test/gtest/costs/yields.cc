/* How often an idle worker yields, on a stand-in for a scheduler whose every yield is slow. */
#include "common/child.h"
#include "meter.h"
#include "ucp/fixture.h"

#include <cstring>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace
{

constexpr unsigned idle_calls = 10000;

struct {
    bool stands_in;
    bool has_rival;
    long yields;
    long switches;
    long looks;
} scheduler;

void idle_for_a_while(const Side &side)
{
    scheduler.yields = scheduler.looks = 0;
    for (unsigned i = 0; i < idle_calls; i++) {
        ucp_worker_progress(side.worker);
    }
}

} // namespace

extern "C" int sched_yield() noexcept
{
    timespec time = {};

    if (!scheduler.stands_in) {
        return static_cast<int>(syscall(SYS_sched_yield));
    }
    scheduler.yields++;
    scheduler.switches += scheduler.has_rival ? 1 : 0;
    return clock_gettime(CLOCK_MONOTONIC, &time); /* which moves the stopped clock on */
}

extern "C" int getrusage(int who, rusage *usage) noexcept
{
    if (!scheduler.stands_in) {
        return static_cast<int>(syscall(SYS_getrusage, who, usage));
    }
    scheduler.looks++;
    *usage = {};
    usage->ru_nivcsw = scheduler.switches;
    return 0;
}

TEST(an_idle_worker, yields_often_only_while_another_thread_takes_the_processor)
{
    Child child([](const Channel &parent) {
        const Side side("sm");

        skip_time();
        scheduler.stands_in = true;
        for (const bool has_rival : {false, true, false}) {
            scheduler.has_rival = has_rival;
            idle_for_a_while(side);
            parent.tell(buffer_of(scheduler));
        }
    });
    decltype(scheduler) phases[3] = {};

    for (auto &phase : phases) {
        const Bytes heard = child.hear();

        ASSERT_EQ(sizeof(phase), heard.size());
        memcpy(&phase, heard.data(), sizeof(phase));
    }
    EXPECT_LT(phases[0].yields, idle_calls / 100);
    EXPECT_GT(phases[1].yields, idle_calls / 10);
    EXPECT_LT(phases[1].looks, phases[1].yields / 10);
    EXPECT_LT(phases[2].yields, idle_calls / 100);
}
