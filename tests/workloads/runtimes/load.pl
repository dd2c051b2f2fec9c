# For the benchmark. `stall` does as stall.c does, and `churn` has new code compiled for ever.
use strict;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

sub watch {
    my ($depth) = @_;
    return watch($depth - 1) if $depth > 1;
    my ($clock, $now, @gaps) = CLOCK_MONOTONIC;
    for (my $last = clock_gettime($clock), my $end = clock_gettime($clock) + 1; ($now = clock_gettime($clock)) < $end; $last = $now) {
        push @gaps, 1e9 * ($now - $last) if $now - $last >= 2e-6 && $now - $last <= 1e-4;
    }
    return sort { $a <=> $b } @gaps;
}

if ($ARGV[0] eq 'stall') {
    watch(23);
    my @gaps = watch(23);
    print $gaps[@gaps > 9999 ? -9000 : @gaps / 10], "\n";
} else {
    for (my $n = 0; ; $n++) {
        my $name = 'f' . $n % 1000;
        eval "sub $name { my \$x = 1; \$x = (\$x * 31 + $n) % 1000003 for 1 .. 3e6 } $name()";
    }
}
