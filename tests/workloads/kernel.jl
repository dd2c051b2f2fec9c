# Nearly all of the time is in `kernel`, and in the `sin` that it calls.
@noinline function kernel(count)
    total = 0.0
    for i in 1:count
        total += sin(i * 1e-3)
    end
    total
end

println(kernel(200_000_000))
