/* mappings COUNT: makes COUNT executable mappings, or as many as it may, and then works for a second. */
#include "burn.h"
#include <fcntl.h>
#include <sys/mman.h>

KEEP void work(void) { BURN(1000); }

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    int wanted = argc > 1 ? atoi(argv[1]) : 0;
    int made = 0;
    /* Each mapping is of the file's first page, so that no two join. */
    while (made < wanted && mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED)
        made++;
    work();
    printf("%d\n", made);
    return 0;
}
