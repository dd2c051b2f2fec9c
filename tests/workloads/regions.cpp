// Ten steps of 60 ms, each with a region of 20 ms and 100 faults inside. Then `attempt` is left by a
// return, an exception and a tail call, 100 ms each, with 100 ms outside it after each.
#include "burn.h"
#include <palpatine.h>
#include <sys/mman.h>

KEEP void work(double ms) { BURN(ms); }
KEEP void outside() { BURN(100); }

KEEP void attempt(int way) {
    if (way == 2) return work(100);
    work(100);
    if (way == 1) throw way;
    RETURN_HERE();
}

int main() {
    for (int step = 0; step < 10; step++) {
        PALPATINE_BEGIN("step");
        work(40);
        PALPATINE_BEGIN("solve");
        char *pages = (char *)mmap(NULL, 100 * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int page = 0; page < 100; page++) pages[page * 4096] = 1;
        work(20);
        PALPATINE_END();
        PALPATINE_END();
    }
    for (int way = 0; way < 3; way++) {
        try {
            attempt(way);
        } catch (int) {
        }
        outside();
    }
    return 0;
}
