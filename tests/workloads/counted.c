/* Runs 400 million instructions: 60%, 30% and 10% of them in three functions. */
#include "burn.h"

KEEP void sixty(void) { SPIN(12000000); }
KEEP void thirty(void) { SPIN(6000000); }
KEEP void ten(void) { SPIN(2000000); }

int main(void) {
    for (int i = 0; i < 10; i++) sixty(), thirty(), ten();
    return 0;
}
