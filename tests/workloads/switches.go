// switches grow|call [PROFILE]: spends its time beyond a switch to the system stack, and may write
// Go's own profile. With cgo, `call` goes to C and back.
package main

import (
	"os"
	"runtime/pprof"
	"time"
)

//go:noinline
func deep(n int) int {
	var pad [16]int
	pad[n%16] = n
	if n == 0 {
		return 0
	}
	return deep(n-1) + pad[3]
}

var sink uint64

//go:noinline
func hot(rounds int) {
	state := sink
	for i := 0; i < rounds; i++ {
		state = state*6364136223846793005 + state>>7
	}
	sink = state
}

func repeat(work func()) {
	for start := time.Now(); time.Since(start) < 600*time.Millisecond; {
		work()
	}
}

func grow() {
	done := make(chan int)
	go func() { done <- deep(2000) }()
	<-done
}

func main() {
	if len(os.Args) > 2 {
		file, _ := os.Create(os.Args[2])
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	if os.Args[1] == "grow" {
		repeat(grow)
		repeat(grow)
	} else {
		repeat(callC)
	}
}
