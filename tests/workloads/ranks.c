/* Rank or OpenMP thread 1 computes for a second, in ten steps, and each other one for half of that. */
#include "burn.h"

KEEP void relax(int member) { BURN(member == 1 ? 100 : 50); }

#ifdef _OPENMP
#include <omp.h>

int main(void) {
    for (int step = 0; step < 10; step++) {
#pragma omp parallel num_threads(2)
        relax(omp_get_thread_num());
    }
    return 0;
}
#else
/* Open MPI's own declarations, which spare its development package. */
extern char ompi_mpi_comm_world[];
int MPI_Init(int *, char ***), MPI_Comm_rank(void *, int *), MPI_Barrier(void *), MPI_Finalize(void);

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(ompi_mpi_comm_world, &rank);
    for (int step = 0; step < 10; step++) {
        relax(rank);
        MPI_Barrier(ompi_mpi_comm_world);
    }
    return MPI_Finalize();
}
#endif
