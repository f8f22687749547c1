/* Times MPI_Allreduce. `allreduce SIZE...` prints a "size microseconds" line for each size. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WARM_UP_SECONDS 0.05
#define SECONDS 0.2

/* Returns the mean time. The first element is the vote to stop, so all ranks stop together. */
static double reduce_for(double seconds, double *ours, double *sums, int count)
{
    double start = MPI_Wtime();
    long calls = 0;

    for (sums[0] = 0; sums[0] == 0; calls++) {
        ours[0] = MPI_Wtime() - start >= seconds;
        MPI_Allreduce(ours, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    return (MPI_Wtime() - start) / (double)calls;
}

int main(int argc, char **argv)
{
    int rank = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        size_t count = strtoul(argv[i], NULL, 10) / sizeof(double);
        double *ours = count > 0 ? calloc(2 * count, sizeof(double)) : NULL;

        if (ours == NULL) {
            return MPI_Abort(MPI_COMM_WORLD, 2);
        }
        reduce_for(WARM_UP_SECONDS, ours, ours + count, (int)count);
        double mean = reduce_for(SECONDS, ours, ours + count, (int)count);

        if (rank == 0) {
            printf("%s %.3f\n", argv[i], mean * 1e6);
            fflush(stdout);
        }
        free(ours);
    }
    return MPI_Finalize();
}
