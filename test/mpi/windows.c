/* Checks puts, gets and atomics on MPI windows of created, allocated and attached memory. */
#include "check.h"

#include <mpi.h>

enum {
    COUNTER,
    WINNER,
    DATA,
    DATA_WORDS = 1 << 17,
    WORDS = DATA + DATA_WORDS,
    INCREMENTS = 200
};

typedef struct window {
    MPI_Win handle;
    long *own;
    MPI_Aint right; /* the displacement of the memory of the next rank */
    MPI_Aint first; /* and of rank 0 */
} window_t;

static int rank;
static int ranks;
static long local[DATA_WORDS];
static long memory[WORDS];

static MPI_Aint at(MPI_Aint start, int index)
{
    return start + index * (MPI_Aint)sizeof(long);
}

static void check_puts_and_gets(const window_t *window)
{
    int right = (rank + 1) % ranks;

    for (int count = 1; count <= DATA_WORDS; count *= 2) {
        fill(local, count, rank, count);
        MPI_Win_fence(0, window->handle);
        MPI_Put(local, count, MPI_LONG, right, at(window->right, DATA), count, MPI_LONG,
                window->handle);
        MPI_Win_fence(0, window->handle);
        verify(window->own + DATA, count, (rank + ranks - 1) % ranks, count);

        fill(local, count, rank, 0);
        MPI_Get(local, count, MPI_LONG, right, at(window->right, DATA), count, MPI_LONG,
                window->handle);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
        verify(local, count, rank, count);
    }
}

/* Every ticket is drawn once, so the tickets add up; and exactly one rank wins the swap. */
static void check_atomics(const window_t *window)
{
    const long one = 1;
    const long nobody = 0;
    long total = (long)ranks * INCREMENTS;
    long me = rank + 1;
    long sums[2] = {0, 0};
    long old;

    MPI_Win_lock_all(0, window->handle);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, at(window->first, COUNTER), MPI_SUM,
                         window->handle);
        MPI_Win_flush(0, window->handle);
        sums[0] += old;
    }
    MPI_Compare_and_swap(&me, &nobody, &old, MPI_LONG, 0, at(window->first, WINNER),
                         window->handle);
    MPI_Win_unlock_all(window->handle);
    sums[1] = old == nobody;

    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sums[0] == total * (total - 1) / 2);
    CHECK(sums[1] == 1);
}

static void check(window_t *window)
{
    window->own[COUNTER] = 0;
    window->own[WINNER] = 0;
    check_puts_and_gets(window);
    check_atomics(window);
}

int main(int argc, char **argv)
{
    window_t window = {.own = memory};

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    MPI_Win_create(memory, sizeof(memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    check(&window);
    MPI_Win_free(&window.handle);

    MPI_Win_allocate(sizeof(memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.own, &window.handle);
    check(&window);
    MPI_Win_free(&window.handle);

    window.own = memory;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    MPI_Win_attach(window.handle, memory, sizeof(memory));
    MPI_Get_address(memory, &window.first);
    MPI_Sendrecv(&window.first, 1, MPI_AINT, (rank + ranks - 1) % ranks, 0, &window.right, 1,
                 MPI_AINT, (rank + 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(&window.first, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    check(&window);
    MPI_Win_detach(window.handle, memory);
    MPI_Win_free(&window.handle);

    MPI_Finalize();
    if (rank == 0) {
        puts("all answers are right");
    }
    return 0;
}
