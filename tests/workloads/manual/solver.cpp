// The `./solver` of the reference's examples. It has the region `step` and the function `Solver::step`.
#include "../burn.h"
#include <palpatine.h>

struct Solver {
    KEEP void step() { BURN(20); }
};

int main() {
    for (int step = 0; step < 20; step++) {
        PALPATINE_BEGIN("step");
        Solver().step();
        usleep(2000);
        PALPATINE_END();
    }
    return 0;
}
