/* The simulated machine: one clock, one stream of random numbers, and the processes that share
 * them. */
#ifndef PLAIT_SIM_WORLD_H
#define PLAIT_SIM_WORLD_H

extern "C" {
#include "base/platform.h"
#include "base/poller.h"
#include "uct/registry.h"
#include <plait/uct_rdma.h>

/* The core's own headers are not C++. */
void plait_worker_check(const plait_worker_t *worker);
}

#include <algorithm>
#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

/* Macros, so that the arguments cost nothing unless they are printed. */
#define SIM_CHECK(condition, ...) ((condition) ? void() : sim::violate(__VA_ARGS__))
#define SIM_TRACE(...) (sim::world.tracing ? sim::trace(__VA_ARGS__) : void())

namespace sim
{

using Time = uint64_t;
using Bytes = std::vector<uint8_t>;

constexpr uint8_t SCRIBBLE = 0xee;
constexpr unsigned MAX_SLOTS = 3;
constexpr unsigned MAX_RAILS = 3;

inline double seconds(Time time)
{
    return static_cast<double>(time) / PLAIT_SECOND;
}

/* Thrown through the core, which is then abandoned. */
struct Violation {
    std::string what;
};

[[noreturn]] void violate(const char *format, ...) PLAIT_PRINTF(1, 2);
void trace(const char *format, ...) PLAIT_PRINTF(1, 2);

/* Not <random>, whose distributions differ between libraries. No expression may roll twice in an
 * unspecified order, or a seed would mean different runs under different compilers. */
struct Dice {
    uint64_t state = 0;

    uint64_t next()
    {
        state += 0x9e3779b97f4a7c15;
        const uint64_t a = (state ^ (state >> 32)) * 0xd6e8feb86659fd93;
        const uint64_t b = (a ^ (a >> 32)) * 0xd6e8feb86659fd93;
        return b ^ (b >> 32);
    }
    template <typename T> T below(T bound) { return static_cast<T>(next() % bound); }
    bool one_in(unsigned count) { return count != 0 && below(count) == 0; }
    /* From 1 to `most`, with every order of magnitude about as likely. */
    uint64_t spread(uint64_t most)
    {
        const auto bits = static_cast<unsigned>(64 - __builtin_clzll(most));
        return 1 + below(most >> below(bits));
    }
    template <typename T> T pick(std::initializer_list<T> choices)
    {
        return choices.begin()[below(choices.size())];
    }
    void fill(uint8_t *bytes, size_t length);
};

/* What stands in for a file descriptor. */
struct Descriptor : plait_uct_watch_t {
    Descriptor();
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;
    virtual ~Descriptor() = default;
    virtual bool ready() const = 0;
    virtual unsigned serve() = 0;
};

} // namespace sim

struct plait_poller {
    std::vector<sim::Descriptor *> watched;
    sim::Time alarm = PLAIT_NEVER;
    bool signalled = false;

    bool readable() const;
};

namespace sim
{

/* One life of a program. A restart makes another in the same slot, with the same addresses. */
struct Process {
    std::string name;
    unsigned slot = 0;
    unsigned host = 0;
    uint8_t port = 0;    /* of its transports; a successor may get the same */
    bool hidden = false; /* behind NAT: it can dial listeners, and nothing can dial it */
    plait_settings_t settings{};

    std::vector<plait_uct_device_t> *devices = nullptr; /* that its stream transport lists */
    struct Fabric *fabric = nullptr;
    plait_worker_t *worker = nullptr;
    plait_poller poller;
    std::function<void()> after_progress;
    bool running = false; /* false once it is killed, or inside plait_worker_destroy() */
    bool killed = false;
    bool sleeps = false; /* by plait_worker_arm(); otherwise it polls, ever more slowly */
    bool shared = false; /* posts come as if from another thread, which leaves the sleeper be */
    bool asleep = false;
    Time next_turn = 0;
    Time pause = 0;
    Time busy_until = 0;

    void rouse();
    /* The application has called Plait, so it makes progress before it sleeps again. */
    void called();
    /* Something has arrived. A sleeper has to learn of that from its poller. */
    void nudge();
    Time due() const;
    void take_turn();
};

struct World {
    struct Event {
        Time when;
        uint64_t order;
        std::function<void()> action;
    };

    Time now = PLAIT_SECOND;
    Time peer_timeout = 0;
    Dice dice;
    bool tracing = false;
    bool attentive = false; /* programs that poll do so each millisecond, however idle they are */
    std::vector<Process *> processes;
    Process *starting = nullptr; /* the one that is creating its context and worker */
    std::vector<Event> events;
    uint64_t scheduled = 0;
    uint64_t steps = 0;
    unsigned famine_odds = 0; /* one allocation in this many fails */
    uint64_t refusals = 0;    /* so many have */
    long allocations = 0;     /* that the core holds */

    void after(Time delay, std::function<void()> action);
    /* Runs one event or one process. If none is due by `limit`, moves there and returns false. */
    bool step(Time limit);
    void run_for(Time duration);
};

extern World world;
extern Dice &dice;

/* While one lives, no allocation fails: for calls that the application could not do without. */
struct Plenty {
    unsigned odds = std::exchange(world.famine_odds, 0);

    ~Plenty() { world.famine_odds = odds; }
};

} // namespace sim

#endif
