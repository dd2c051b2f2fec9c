# split.pl MS: as split.c, with nothing but built-in functions.
sub burn {
    my $until = (times)[0] + $_[0] * $ARGV[0] / 1000;
    my $x;
    while ((times)[0] < $until) { $x += $_ for 1 .. 2000 }
}

sub sixty { burn(0.6) }
sub thirty { burn(0.3) }
sub ten { burn(0.1) }

sixty;
thirty;
ten;
