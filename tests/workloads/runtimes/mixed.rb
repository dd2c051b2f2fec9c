# Does what its argument names for a second or so.
def visited = (1..3000).inject(1) { |x, i| (x * 31 + i) % 1000003 }
def nap = sleep(0.4)
def save = File.open("data", "w") { |file| 100.times { file.syswrite("x" * 65536) } }
def hoard = "x" * (100 << 20)

def main
  if ARGV.first == "native"
    require "./visit.so"
    finish = Time.now + 1
    visit { visited } while Time.now < finish
  else
    nap
    save
    $kept = hoard
    sleep 0.05
  end
end

main
