/* Takes one page fault in each of 2^17 distinct stacks. */
#include "burn.h"
#include <sys/mman.h>

static char *page;
void left(int depth), right(int depth);

KEEP void touch(void) {
    *page = 1;
    madvise(page, 4096, MADV_DONTNEED);
    SPIN(20000);
}

#define BRANCH(name)                           \
    KEEP void name(int depth) {                \
        if (depth == 0) touch();               \
        else left(depth - 1), right(depth - 1); \
        RETURN_HERE();                         \
    }
BRANCH(left)
BRANCH(right)

int main(void) {
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    left(17);
    return 0;
}
