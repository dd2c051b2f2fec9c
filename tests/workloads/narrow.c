/* A 32-bit x86 program without a C library, which spends its time in `narrow`. */
__attribute__((noipa)) unsigned narrow(int rounds) {
    unsigned state = rounds;
    while (rounds--) state = state * 1664525 + (state >> 7);
    return state;
}

void _start(void) {
    narrow(100000000);
    __asm__ volatile("int $0x80" : : "a"(1), "b"(0));
}
