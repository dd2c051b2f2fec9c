// Spends 40 ms in two functions with inlined calls. It has types for type units, and a large
// function that a linker may drop, which then leaves entries for the addresses from 0 on.
#include <time.h>

namespace mesh {
struct Cell {
    unsigned long state;
    long rounds;
};

__attribute__((always_inline)) inline unsigned long mix(unsigned long state) {
    return state * 6364136223846793005UL + (state >> 7);
}

__attribute__((always_inline)) inline void relax(Cell &cell) {
    unsigned long state = cell.state;
    for (long i = 0; i < cell.rounds; i++) state = mix(state) ^ i;
    cell.state = state;
}

__attribute__((noinline)) void sweep(Cell &cell) { relax(cell); }

__attribute__((noinline)) void settle(Cell &cell) {
    cell.state++;
    relax(cell);
}

void dropped() { asm volatile(".skip 30000, 0x90"); }
}  // namespace mesh

int main(int argc, char **) {
    mesh::Cell cell{1, 100000L * argc};
    while (clock() < CLOCKS_PER_SEC / 25) {
        mesh::sweep(cell);
        mesh::settle(cell);
    }
    return cell.state == 0;
}
