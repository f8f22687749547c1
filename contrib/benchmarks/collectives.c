/* Times MPI's collectives. `collectives allreduce:SIZE alltoall:SIZE ...` prints each argument on a
 * line, with the calls made in a second. The size is of what each rank sends to each other. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP_SECONDS 0.02
#define SECONDS 0.06

typedef struct trial {
    bool reduces;
    int count;
    int ranks;
    double *ours;
    double *theirs;
} trial_t;

/* The first element is the first rank's word to stop, so all ranks stop together. */
static bool call(const trial_t *trial, bool stop)
{
    for (int rank = 0; rank < (trial->reduces ? 1 : trial->ranks); rank++) {
        trial->ours[(size_t)rank * (size_t)trial->count] = stop;
    }
    if (trial->reduces) {
        MPI_Allreduce(trial->ours, trial->theirs, trial->count, MPI_DOUBLE, MPI_SUM,
                      MPI_COMM_WORLD);
    } else {
        MPI_Alltoall(trial->ours, trial->count, MPI_DOUBLE, trial->theirs, trial->count, MPI_DOUBLE,
                     MPI_COMM_WORLD);
    }
    return trial->theirs[0] != 0;
}

/* Returns the rate. */
static double call_for(double seconds, const trial_t *trial, bool is_first)
{
    double start = MPI_Wtime();
    long calls = 1;

    while (!call(trial, is_first && calls % 8 == 0 && MPI_Wtime() - start >= seconds)) {
        calls++;
    }
    return (double)calls / (MPI_Wtime() - start);
}

int main(int argc, char **argv)
{
    trial_t trial = {0};
    int rank = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &trial.ranks);
    for (int i = 1; i < argc; i++) {
        const char *size = strchr(argv[i], ':');
        size_t count = size != NULL ? strtoul(size + 1, NULL, 10) / sizeof(double) : 0;
        size_t all = count * (size_t)trial.ranks;

        trial.ours = count > 0 ? malloc(2 * all * sizeof(double)) : NULL;
        if (trial.ours == NULL) {
            return MPI_Abort(MPI_COMM_WORLD, 2);
        }
        /* Pages that were never written would all be the same one. */
        for (size_t at = 0; at < all; at++) {
            trial.ours[at] = 1;
        }
        trial.theirs = trial.ours + all;
        trial.count = (int)count;
        trial.reduces = strncmp(argv[i], "allreduce:", strlen("allreduce:")) == 0;
        call_for(WARM_UP_SECONDS, &trial, rank == 0);
        double rate = call_for(SECONDS, &trial, rank == 0);

        if (rank == 0) {
            printf("%s %.3f\n", argv[i], rate);
            fflush(stdout);
        }
        free(trial.ours);
    }
    return MPI_Finalize();
}
