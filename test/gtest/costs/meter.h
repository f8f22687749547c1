/* Counts what a piece of code does, by tracing a child process whose clock stands still. The counts
 * are then the same however busy the machine is. */
#ifndef PLAIT_TEST_METER_H
#define PLAIT_TEST_METER_H

#include <functional>
#include <optional>

struct Counts {
    unsigned long system_calls;
    unsigned long instructions; /* outside the test program itself */
    unsigned long allocations;
};

enum class Metering {
    system_calls,
    steps /* instructions and allocations, at some microseconds an instruction */
};

/* Runs `scene` in a child, and counts what it passes to metered(). Gives nothing where the system
 * does not allow tracing. */
std::optional<Counts> meter(Metering metering, const std::function<void()> &scene);

/* These are for a scene. The first stops the clock, a little ahead of where it was. */
void skip_time();
void metered(const std::function<void()> &work);

#endif
