# Does what its argument names for a second or so.
use strict;
use DynaLoader;

our $kept;
sub visited { my $x = 1; $x = ($x * 31 + $_) % 1000003 for 1 .. 3000 }
sub nap { select undef, undef, undef, 0.4 }
sub save { open my $file, '>', 'data'; syswrite $file, 'x' x 65536 for 1 .. 100 }
sub hoard { vec($kept, 100 << 20, 8) = 1 }

sub main {
    if ($ARGV[0] eq 'native') {
        DynaLoader::dl_install_xsub('main::visit', DynaLoader::dl_find_symbol(DynaLoader::dl_load_file('./visit.so'), 'visit'));
        visit(\&visited) while (times)[0] < 1;
    } else {
        nap;
        save;
        hoard;
    }
}

main;
