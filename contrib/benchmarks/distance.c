/* Prints the nanoseconds that a cache line takes from one CPU to another. Whether the two share a
 * cache changes results more than the choice of library does. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCHES = 6,
    TRIPS = 500
};

static struct {
    _Alignas(128) atomic_uint ping;
    _Alignas(128) atomic_uint pong;
} lines;

static void require(int error, const char *what)
{
    if (error != 0) {
        fprintf(stderr, "distance: cannot %s: %s\n", what, strerror(error));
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

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc != 3 || strcmp(argv[1], argv[2]) == 0) {
        fputs("usage: distance CPU OTHER_CPU\n", stderr);
        return 2;
    }
    require(pthread_create(&thread, NULL, echo, argv[2]), "start a thread");
    pin(argv[1]);
    printf("%ld\n", measure_distance());
    return 0;
}
