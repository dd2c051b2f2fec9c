/* MPI ranks that compute and then write: rank 0 for all with the argument `alone`, or else each its own. */
#include "burn.h"
#include <fcntl.h>
#include <mpi.h>

static char block[1 << 20];

KEEP void compute(void) { BURN(20); }

KEEP void checkpoint(int file) {
    for (double until = clock_ms(CLOCK_MONOTONIC) + 30; clock_ms(CLOCK_MONOTONIC) < until;)
        if (pwrite(file, block, sizeof block, 0) < 0) exit(1);
}

int main(int count, char **arguments) {
    int rank;
    char path[32];
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(path, sizeof path, "state.%d", rank);
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    for (int step = 0; step < 30; step++) {
        compute();
        if (rank == 0 || count == 1) checkpoint(file);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
