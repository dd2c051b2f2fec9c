/* moved_text HOW: replaces its own code by a copy, as loaders do for huge pages, says so on standard
   output, and then works for 600 ms. HOW is `anonymous` or `memfd`. */
#include "burn.h"

#include <sys/mman.h>

extern char _init[], etext[];

KEEP void leaf(void) { BURN(600); }
KEEP void middle(void) { leaf(); RETURN_HERE(); }

int main(int argc, char **argv) {
    char *text = (char *)((long)_init & ~4095L);
    size_t size = (etext - text + 4095) & ~4095L;
    int file = argv[argc - 1][0] == 'm' ? memfd_create("text", 0) : -1;
    if (file >= 0 && ftruncate(file, size)) return 1;
    int flags = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, flags, file, 0);
    memcpy(copy, text, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text) return 1;
    mprotect(text, size, PROT_READ | PROT_EXEC);
    puts("moved");
    fflush(stdout);
    middle();
    return 0;
}
