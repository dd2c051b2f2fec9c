/* split MS: spends 60%, 30% and 10% of MS milliseconds in three functions. */
#include "burn.h"

KEEP void sixty(double ms) { BURN(0.6 * ms); }
KEEP void thirty(double ms) { BURN(0.3 * ms); }
KEEP void ten(double ms) { BURN(0.1 * ms); }

int main(int argc, char **argv) {
    double ms = argc > 1 ? atof(argv[1]) : 1000;
    sixty(ms);
    thirty(ms);
    ten(ms);
    return 0;
}
