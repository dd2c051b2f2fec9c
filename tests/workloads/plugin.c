/* A library whose function NAME has a frame of FRAME bytes. */
#include "burn.h"

KEEP void NAME(double ms) {
    volatile char frame[FRAME];
    frame[0] = 1;
    BURN(ms);
    frame[1] = frame[0];
}

void run(double ms) {
    NAME(ms);
    RETURN_HERE();
}
