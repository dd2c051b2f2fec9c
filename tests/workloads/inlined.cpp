// Spends its time in a template that is inlined into a method.
#include <ctime>

namespace mesh {
template <int Rounds> inline __attribute__((always_inline)) void relax() {
    for (long left = Rounds; left > 0; left--) asm volatile("" : "+r"(left)); // HOT
}

struct Solver {
    __attribute__((noipa)) void step() { relax<400000>(); }
};
}

int main() {
    while (std::clock() < CLOCKS_PER_SEC / 3) mesh::Solver().step();
}
