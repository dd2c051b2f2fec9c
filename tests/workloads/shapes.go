// Calls a method of an interface that nearly always has one type. Go's compiler can make that a
// direct call if a profile tells it so.
package main

import "time"

type shape interface{ area(scale int) int }

type square struct{ side int }

type circle struct{ radius int }

func (s *square) area(scale int) int {
	sum := 0
	for i := 0; i < scale; i++ {
		sum = (sum*31 + s.side*s.side) % 1000003
	}
	return sum
}

func (c *circle) area(scale int) int { return 3 * c.radius * c.radius * scale }

//go:noinline
func total(shapes []shape) (sum int) {
	for _, one := range shapes {
		sum += one.area(1000)
	}
	return sum
}

func main() {
	shapes := []shape{&square{2}, &square{3}, &square{4}, &circle{1}}
	for start := time.Now(); time.Since(start) < time.Second; {
		total(shapes)
	}
}
