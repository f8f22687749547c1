/* The scheduler, and the clock, entropy, poller and allocator that the core is linked with. */
#include "world.h"

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <malloc.h>

namespace sim
{

World world;
Dice &dice = world.dice;

namespace
{

/* A hundred times what a long run needs. */
constexpr uint64_t MAX_STEPS = 2000000;

bool later(const World::Event &a, const World::Event &b)
{
    return a.when != b.when ? a.when > b.when : a.order > b.order;
}

} // namespace

void violate(const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    SIM_TRACE("VIOLATION: %s", text);
    throw Violation{text};
}

void trace(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)fprintf(stderr, "%10.6f ", seconds(world.now));
    (void)vfprintf(stderr, format, args);
    (void)fputc('\n', stderr);
    va_end(args);
}

void Dice::fill(uint8_t *bytes, size_t length)
{
    const uint64_t stride = next() | 1;
    uint64_t word = next();
    size_t done = 0;
    for (; done + sizeof(word) <= length; done += sizeof(word), word += stride) {
        memcpy(bytes + done, &word, sizeof(word));
    }
    for (; done < length; done++, word >>= 8) {
        bytes[done] = static_cast<uint8_t>(word);
    }
}

Descriptor::Descriptor() : plait_uct_watch_t{}
{
    handler = [](plait_uct_watch_t *watch, uint32_t) {
        return static_cast<Descriptor *>(watch)->serve();
    };
}

void Process::rouse()
{
    pause = dice.spread(20 * PLAIT_US);
    next_turn = asleep ? world.now + pause : std::min(next_turn, world.now + pause);
    asleep = false;
}

void Process::called()
{
    if (!shared || !asleep) {
        rouse();
    }
}

void Process::nudge()
{
    if (!sleeps) {
        rouse();
    }
}

Time Process::due() const
{
    if (!running) {
        return PLAIT_NEVER;
    }
    if (!asleep) {
        return std::max(busy_until, next_turn);
    }
    return std::max(busy_until, poller.readable() ? world.now : poller.alarm);
}

void Process::take_turn()
{
    if (asleep) {
        rouse();
        return;
    }
    next_turn = PLAIT_NEVER;
    const unsigned work = plait_worker_progress(worker);
    plait_worker_check(worker);
    after_progress();
    if (work != 0 || next_turn != PLAIT_NEVER) {
        rouse();
    } else if (sleeps && !dice.one_in(8) && plait_worker_arm(worker) == PLAIT_OK) {
        asleep = true;
    } else {
        pause = std::min(pause * 3, sleeps || world.attentive ? PLAIT_MS : world.peer_timeout / 50);
        next_turn = world.now + pause;
    }
}

void World::after(Time delay, std::function<void()> action)
{
    events.push_back({now + delay, scheduled++, std::move(action)});
    std::push_heap(events.begin(), events.end(), later);
}

bool World::step(Time limit)
{
    SIM_CHECK(++steps < MAX_STEPS, "the run does not settle");
    Time first = events.empty() ? PLAIT_NEVER : events.front().when;
    Process *chosen = nullptr;
    for (Process *process : processes) {
        const Time due = process->due();
        if (due < first) {
            first = due;
            chosen = process;
        }
    }
    now = std::max(now, std::min(first, limit));
    if (first > limit) {
        return false;
    }
    if (chosen != nullptr) {
        chosen->take_turn();
        return true;
    }
    std::pop_heap(events.begin(), events.end(), later);
    const std::function<void()> action = std::move(events.back().action);
    events.pop_back();
    action();
    return true;
}

void World::run_for(Time duration)
{
    const Time limit = now + duration;
    while (step(limit)) {
    }
}

} // namespace sim

using sim::world;

bool plait_poller::readable() const
{
    return signalled || alarm <= world.now ||
           std::any_of(watched.begin(), watched.end(),
                       [](const sim::Descriptor *descriptor) { return descriptor->ready(); });
}

uint64_t plait_clock()
{
    return world.now += 20;
}

uint64_t plait_clock_coarse()
{
    return world.now - world.now % (4 * PLAIT_MS);
}

void plait_entropy(uint8_t *bytes, size_t length)
{
    world.dice.fill(bytes, length);
}

void plait_yield() {}

void plait_nap() {}

uint64_t plait_switches()
{
    return 0;
}

int plait_memory_file(const char *, size_t)
{
    return -1;
}

plait_status_t plait_poller_create(plait_poller_t **poller)
{
    *poller = &world.starting->poller;
    return PLAIT_OK;
}

void plait_poller_destroy(plait_poller_t *poller)
{
    SIM_CHECK(poller->watched.empty(), "a destroyed worker left a lane or a port open");
}

int plait_poller_fd(const plait_poller_t * /*poller*/)
{
    return -1;
}

plait_status_t plait_poller_watch(plait_poller_t *poller, plait_uct_watch_t *watch,
                                  uint32_t /*events*/)
{
    poller->watched.push_back(static_cast<sim::Descriptor *>(watch));
    return PLAIT_OK;
}

void plait_poller_unwatch(plait_poller_t *poller, plait_uct_watch_t *watch)
{
    auto &watched = poller->watched;
    watched.erase(std::remove(watched.begin(), watched.end(), watch), watched.end());
}

unsigned plait_poller_poll(plait_poller_t *poller)
{
    if (poller->alarm <= world.now) {
        poller->alarm = PLAIT_NEVER;
    }
    /* As with epoll, what handlers watch or unwatch meanwhile makes no other descriptor miss its
     * turn. */
    const auto &watched = poller->watched;
    const auto turns = watched;
    const size_t first = world.dice.below(turns.size() + 1);
    unsigned work = 0;
    for (size_t i = 0; i < turns.size(); i++) {
        sim::Descriptor *descriptor = turns[(first + i) % turns.size()];
        if (descriptor->ready() &&
            std::find(watched.begin(), watched.end(), descriptor) != watched.end()) {
            work += descriptor->handler(descriptor, 0);
        }
    }
    return work;
}

void plait_poller_alarm(plait_poller_t *poller, uint64_t when)
{
    poller->alarm = std::min(poller->alarm, when);
}

void plait_poller_signal(plait_poller_t *poller)
{
    poller->signalled = true;
}

bool plait_poller_take_signal(plait_poller_t *poller)
{
    const bool signalled = poller->signalled;
    poller->signalled = false;
    return signalled;
}

/* Only a worker that lingers in plait_worker_destroy() sleeps here, while the others go on. */
bool plait_poller_sleep(const plait_poller_t *poller, int timeout_ms)
{
    SIM_CHECK(timeout_ms >= 0 || poller->alarm != PLAIT_NEVER, "a worker lingers without a bound");
    const sim::Time limit = world.now + static_cast<unsigned>(timeout_ms) * PLAIT_MS;
    world.run_for(PLAIT_US);
    while (!poller->readable() && world.step(std::min(limit, poller->alarm))) {
    }
    return poller->readable();
}

/* The linker sends the core's allocations here. They are counted, and their first bytes are spoilt
 * at both ends of their life, so that a stale or unset field shows without a sanitizer. */
extern "C" {
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
char *__real_strdup(const char *text);
void __real_free(void *block);

static void *spoil(void *block)
{
    return memset(block, sim::SCRIBBLE, std::min<size_t>(malloc_usable_size(block), 2048));
}

static bool grant()
{
    if (world.dice.one_in(world.famine_odds)) {
        SIM_TRACE("FAULT an allocation fails");
        world.refusals++;
        return false;
    }
    world.allocations++;
    return true;
}

void *__wrap_malloc(size_t size)
{
    return grant() ? spoil(__real_malloc(size)) : nullptr;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return grant() ? __real_calloc(count, size) : nullptr;
}

void *__wrap_realloc(void *block, size_t size)
{
    return block != nullptr || grant() ? __real_realloc(block, size) : nullptr;
}

char *__wrap_strdup(const char *text)
{
    return grant() ? __real_strdup(text) : nullptr;
}

/* The name is in every offer, so its length would change where packets are cut. */
int __wrap_gethostname(char *name, size_t capacity)
{
    return snprintf(name, capacity, "%s", world.starting->name.c_str()) < 0 ? -1 : 0;
}

void __wrap_free(void *block)
{
    if (block != nullptr) {
        world.allocations--;
        __real_free(spoil(block));
    }
}
}
