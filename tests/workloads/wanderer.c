/* wanderer MILLISECONDS DEPTH: descends through eight functions in a random order, as a parser or a
 * search does, so that nearly every sample has a new stack. Three quarters of the time at the bottom
 * are in `major`, and the rest in `minor`. */
#include "burn.h"
#include <stdlib.h>

typedef void Turn(int depth);
extern Turn *const turns[8];
static unsigned long state = 1;

KEEP void major(void) { SPIN(30000); }
KEEP void minor(void) { SPIN(10000); }

#define TURN(number)                                             \
    KEEP void turn##number(int depth) {                          \
        state = state * 6364136223846793005 + 1442695040888963407; \
        if (depth == 0) major(), minor();                        \
        else turns[state >> 61](depth - 1);                      \
        RETURN_HERE();                                           \
    }
TURN(0) TURN(1) TURN(2) TURN(3) TURN(4) TURN(5) TURN(6) TURN(7)
Turn *const turns[8] = {turn0, turn1, turn2, turn3, turn4, turn5, turn6, turn7};

int main(int argc, char **argv) {
    clock_t end = atol(argv[1]) * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        for (int descent = 0; descent < 100; descent++) turn0(atoi(argv[2]));
    return 0;
}
