/* A hypervisor may move a virtual CPU whenever it halts, to a core near the other one or far from
 * it. That changes results more than the choice of library does.
 *
 * `cores distance CPU CPU` prints the nanoseconds that a cache line takes from one to the other.
 * `cores hold CPU CPU` keeps both from halting for long, until its standard input ends. It runs
 * only when nothing else wants to. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCHES = 6,
    TRIPS = 500,
    NAP_NS = 20000 /* a hypervisor polls through a halt this short */
};

static struct {
    _Alignas(128) atomic_uint ping;
    _Alignas(128) atomic_uint pong;
} lines;

static void require(int error, const char *what)
{
    if (error != 0) {
        fprintf(stderr, "cores: cannot %s: %s\n", what, strerror(error));
        exit(1);
    }
}

static void pin(const char *cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(strtoul(cpu, NULL, 10), &set);
    require(pthread_setaffinity_np(pthread_self(), sizeof set, &set), "use that CPU");
}

static void start(void *(*run)(void *), char *cpu)
{
    pthread_t thread;

    require(pthread_create(&thread, NULL, run, cpu), "start a thread");
}

static long now_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *echo(void *cpu)
{
    pin(cpu);
    for (unsigned trip = 1; trip <= BATCHES * TRIPS; trip++) {
        while (atomic_load_explicit(&lines.ping, memory_order_acquire) != trip) {
        }
        atomic_store_explicit(&lines.pong, trip, memory_order_release);
    }
    return NULL;
}

/* The fastest batch is the one that nothing interrupted. */
static long measure_distance(void)
{
    long best = 0;

    for (unsigned batch = 0, trip = 0; batch < BATCHES; batch++) {
        long began = now_ns();

        do {
            atomic_store_explicit(&lines.ping, ++trip, memory_order_release);
            while (atomic_load_explicit(&lines.pong, memory_order_acquire) != trip) {
            }
        } while (trip % TRIPS != 0);
        long took = (now_ns() - began) / TRIPS / 2;

        best = batch == 0 || took < best ? took : best;
    }
    return best;
}

static void *nap(void *cpu)
{
    pin(cpu);
    require(pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0}),
            "take the idle priority");
    while (nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL) == 0) {
    }
    return NULL;
}

/* Where Linux shares the processor between sessions, an idle priority counts only within one. */
static void leave_session(void)
{
    FILE *group = setsid() > 0 ? fopen("/proc/self/autogroup", "w") : NULL;

    if (group != NULL) {
        fputs("19", group);
        fclose(group);
    }
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "distance") == 0 && strcmp(argv[2], argv[3]) != 0) {
        start(echo, argv[3]);
        pin(argv[2]);
        printf("%ld\n", measure_distance());
    } else if (argc == 4 && strcmp(argv[1], "hold") == 0) {
        leave_session();
        start(nap, argv[2]);
        start(nap, argv[3]);
        while (getchar() != EOF) {
        }
    } else {
        fputs("usage: cores distance|hold CPU OTHER_CPU\n", stderr);
        return 2;
    }
    return 0;
}
