// The part of `switches` that is in C, and calls back into Go.
package main

/*
extern void backInGo(void);
__attribute__((noinline, weak)) void in_c(void) {
	for (volatile int i = 0; i < 300000; i++) {}
	backInGo();
	__asm__ volatile("" ::: "memory");
}
*/
import "C"

//export backInGo
func backInGo() { hot(1000000) }

//export runFromC
func runFromC() { repeat(callC) }

//go:noinline
func callC() { C.in_c() }
