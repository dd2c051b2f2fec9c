/* unheard LIBRARY: stops its parent, fills its buffers with 20,000 mappings, and loads the library. It
   then lets the parent go on, and runs the library for a second without mapping anything more. */
#include "burn.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    kill(getppid(), SIGSTOP);
    for (int made = 0; made < 20000; made++)
        munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), 4096);
    void (*run)(double) = (void (*)(double))dlsym(dlopen(argv[1], RTLD_NOW), "run");
    kill(getppid(), SIGCONT);
    run(1000);
    return 0;
}
