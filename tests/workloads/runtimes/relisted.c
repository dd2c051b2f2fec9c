/* Runs the same generated code for 3 s, and after 1.5 s lists it in its perf map under another name. */
#include "../burn.h"
#include <sys/mman.h>

int main(void) {
    /* mov ecx, 1000000; again: dec ecx; jnz again; ret */
    static const unsigned char loop[] = {0xb9, 0x40, 0x42, 0x0f, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    const char *names[] = {"former", "latter"};
    for (int i = 0; i < 2; i++) {
        fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof loop, names[i]);
        fflush(map);
        for (double end = clock_ms(CLOCK_MONOTONIC) + 1500; clock_ms(CLOCK_MONOTONIC) < end;) ((void (*)(void))code)();
    }
    return 0;
}
