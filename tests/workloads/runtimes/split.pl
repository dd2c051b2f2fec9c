# Spends three quarters of its time in `three` and the rest in `one`, until it is killed.
package Work;
use strict;
use List::Util 'first';

sub three {
    my ($x, $n) = @_;
    $x = ($x * 31 + $_) % 1000003 for 1 .. $n; # hot in three
    return $x;
}

sub one {
    my ($x, $n) = @_;
    $x = ($x * 31 + $_) % 1000003 for 1 .. $n; # hot in one
    return $x;
}

sub round {
    my $n = 500 + int(rand(1000)); # A fixed length could keep step with the samples.
    my $y = three(shift, 3 * $n); # calls three
    return one($y, $n); # calls one
}

sub main {
    open my $ready, '>', 'ready';
    first { round($_) < 0 } 1 .. 10 while 1;
}

if (@ARGV) { require threads; threads->create(\&main)->join } else { main }
