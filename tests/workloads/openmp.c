/* Spends its time in four OpenMP threads. */
#include "burn.h"

KEEP void leaf(void) { BURN(150); }

int main(void) {
#pragma omp parallel num_threads(4)
    leaf();
    return 0;
}
