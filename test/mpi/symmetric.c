/* Checks OpenSHMEM's puts, gets, atomics and locks, on the symmetric heap and on static data. */
#include "check.h"

#include <shmem.h>

enum {
    WORDS = 1 << 17,
    INCREMENTS = 200
};

static long local[WORDS];
static long static_words[WORDS];
static long lock;

static void check_puts_and_gets(long *words, int me, int count)
{
    int right = (me + 1) % count;

    for (long length = 1; length <= WORDS; length *= 2) {
        fill(local, length, me, length);
        shmem_long_put(words, local, (size_t)length, right);
        shmem_barrier_all();
        verify(words, length, (me + count - 1) % count, length);

        fill(local, length, me, 0);
        shmem_long_get(local, words, (size_t)length, right);
        verify(local, length, me, length);
        shmem_barrier_all();
    }
}

/* One counter is raised atomically, and the other by a get and a put under a lock. */
static void check_counters(long *counters, int count)
{
    counters[0] = 0;
    counters[1] = 0;
    shmem_barrier_all();
    for (int i = 0; i < INCREMENTS; i++) {
        CHECK(shmem_long_atomic_fetch_add(&counters[0], 1, 0) >= i);
        shmem_set_lock(&lock);
        shmem_long_p(&counters[1], shmem_long_g(&counters[1], 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&counters[0], 0) == (long)count * INCREMENTS);
    CHECK(shmem_long_g(&counters[1], 0) == (long)count * INCREMENTS);
    shmem_barrier_all();
}

int main(void)
{
    shmem_init();

    int me = shmem_my_pe();
    int count = shmem_n_pes();
    long *heap_words = shmem_malloc(WORDS * sizeof(long));

    check_puts_and_gets(heap_words, me, count);
    check_puts_and_gets(static_words, me, count);
    check_counters(heap_words, count);
    check_counters(static_words, count);
    shmem_free(heap_words);
    shmem_finalize();
    if (me == 0) {
        puts("all answers are right");
    }
    return 0;
}
