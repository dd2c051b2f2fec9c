# Spends three quarters of its time in `three` and the rest in `one`, until it is killed.
module Work
  class Split
    def three(x, n)
      x = (x * 31 + n) % 1000003 while (n -= 1) >= 0 # hot in three
      x
    end

    def self.one(x, n)
      x = (x * 31 + n) % 1000003 while (n -= 1) >= 0 # hot in one
      x
    end

    def round(x)
      n = rand(500..1500) # A fixed length could keep step with the samples.
      y = three(x, 3 * n) # calls three
      Split.one(y, n) # calls one
    end
  end
end

def main
  x = 1
  File.write("ready", "")
  [1].cycle { x = Work::Split.new.round(x) }
end

ARGV.first == "worker" ? Thread.new { main }.join : main
