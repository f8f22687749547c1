/* Passes checked messages of many sizes round a ring of ranks, with a checked sum in each round.
 *
 * Usage: ring [COMMAND]. Rank 0 starts the shell command a third of the way through and carries on,
 * so that whatever the command breaks, it breaks under traffic. */
#include "check.h"

#include <mpi.h>

enum {
    ROUNDS = 600,
    SIZES = 19,
    MOST_WORDS = 1 << (SIZES - 1)
};

static long outgoing[MOST_WORDS];
static long incoming[MOST_WORDS];

static void pass_round(int rank, int ranks, long round)
{
    int count = 1 << (round % SIZES);
    int left = (rank + ranks - 1) % ranks;
    long sum = round + rank;

    fill(outgoing, count, rank, round);
    MPI_Sendrecv(outgoing, count, MPI_LONG, (rank + 1) % ranks, 0, incoming, count, MPI_LONG, left,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify(incoming, count, left, round);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == round * ranks + ranks * (ranks - 1) / 2);
}

int main(int argc, char **argv)
{
    FILE *command = NULL;
    int rank;
    int ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (long round = 0; round < ROUNDS; round++) {
        if (rank == 0 && argc > 1 && round == ROUNDS / 3) {
            command = popen(argv[1], "w");
            CHECK(command != NULL);
        }
        if (command != NULL && round == 2 * ROUNDS / 3) {
            CHECK(pclose(command) == 0);
        }
        pass_round(rank, ranks, round);
    }
    MPI_Finalize();
    if (rank == 0) {
        puts("all answers are right");
    }
    return 0;
}
