// Spends its time in two goroutines, and some in the garbage collector.
package main

import "sync"

var kept [64][]byte

//go:noinline
func leaf(state uint64) uint64 {
	for i := 0; i < 100000; i++ {
		state = state*6364136223846793005 + 1
	}
	return state
}

//go:noinline
func worker(id int, done *sync.WaitGroup) {
	for i := 0; i < 3000; i++ {
		kept[id] = make([]byte, 1024+leaf(uint64(i))%4096)
	}
	done.Done()
}

func main() {
	var done sync.WaitGroup
	for id := 0; id < 2; id++ {
		done.Add(1)
		go worker(id, &done)
	}
	done.Wait()
}
