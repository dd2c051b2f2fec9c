# For the benchmark. `stall` does as stall.c does, and `churn` has new code compiled for ever.
def watch(depth)
  return watch(depth - 1) if depth > 1
  gaps = []
  last = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  finish = last + 1_000_000_000
  while (now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)) < finish
    gaps << now - last if now - last >= 2000 && now - last <= 100_000
    last = now
  end
  gaps.sort
end

if ARGV.first == "stall"
  watch(22)
  gaps = watch(22)
  puts gaps[gaps.size > 9999 ? -9000 : gaps.size / 10]
else
  0.step { |n| Class.new { eval "def f#{n % 1000}(x) = 3000000.times { x = (x * 31 + #{n}) % 1000003 }" }.new.send("f#{n % 1000}", 1) }
end
