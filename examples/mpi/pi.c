/* Estimates pi with MPI. Each rank integrates a part of 4 / (1 + x^2), and rank 0 prints the sum. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { INTERVALS = 1000000 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *node = getenv("HEDDLE_NODE");
    printf("rank %d of %d runs on %s\n", rank, size, node ? node : "this machine");

    double part = 0, pi = 0;
    for (int interval = rank; interval < INTERVALS; interval += size) {
        double x = (interval + 0.5) / INTERVALS;
        part += 4 / (1 + x * x) / INTERVALS;
    }
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("pi is %.8f\n", pi);
    }
    return MPI_Finalize();
}
