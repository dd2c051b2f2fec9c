/* host keep|close MS LIBRARY...: runs each library for MS milliseconds, and prints its address. */
#include "burn.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 3; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*run)(double) = (void (*)(double))dlsym(library, "run");
        printf("%lx\n", (unsigned long)run >> 12);
        run(atof(argv[2]));
        if (!strcmp(argv[1], "close")) dlclose(library);
    }
    return 0;
}
