// Three instances of a class template, of which two run, for 2 parts and 1 part of the time.
#include <ctime>

template <int Rounds> struct Kernel {
    __attribute__((noipa)) static void run() {
        for (long left = Rounds * 200000; left > 0; left--) asm volatile("" : "+r"(left));
    }
};

__attribute__((noipa)) void plain() {
    for (long left = 200000; left > 0; left--) asm volatile("" : "+r"(left));
}

int main(int argc, char **) {
    while (std::clock() < CLOCKS_PER_SEC) {
        Kernel<2>::run();
        Kernel<1>::run();
        plain();
        if (argc > 9) Kernel<3>::run();
    }
}
