/* efficiency STEPS SERIAL LIGHT HEAVY: a parallel program with known efficiencies.

   In each step, one thread alone spends SERIAL milliseconds in `prepare`. Then the ranks or threads
   share LIGHT + HEAVY milliseconds of `relax`: if there are two, the first has the lighter part.
   With OpenMP it is one process, and otherwise it needs MPI. */
#include "burn.h"

#ifdef _OPENMP
#include <omp.h>
#else
#include <mpi.h>
#endif

/* Wall time, so that the efficiencies are the same however busy the machine is. */
#define LAST(ms) for (double until = clock_ms(CLOCK_MONOTONIC) + (ms); clock_ms(CLOCK_MONOTONIC) < until;) SPIN(40000)

static double light, heavy;

KEEP void prepare(double ms) { LAST(ms); }

KEEP void relax(int member, int members) { LAST(members == 1 ? light + heavy : member == 0 ? light : heavy); }

#ifdef _OPENMP
KEEP void sweep(void) {
#pragma omp parallel
    relax(omp_get_thread_num(), omp_get_num_threads());
    RETURN_HERE();
}
#else
KEEP void sweep(void) {
    int rank, ranks, all;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    relax(rank, ranks);
    MPI_Allreduce(&rank, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}
#endif

int main(int argc, char **argv) {
    if (argc < 5) return 1;
    light = atof(argv[3]);
    heavy = atof(argv[4]);
#ifndef _OPENMP
    MPI_Init(&argc, &argv);
#endif
    for (int step = atoi(argv[1]); step > 0; step--) {
        prepare(atof(argv[2]));
        sweep();
    }
#ifndef _OPENMP
    MPI_Finalize();
#endif
    return 0;
}
