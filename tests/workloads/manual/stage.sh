# The programs, recordings, store and database that the reference's commands take for granted, and
# `run_block`, which runs one of its examples. This needs namespaces of its own for pids and mounts.
STAGE=$PWD
PALPATINE=$(command -v palpatine)
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_oob_tcp_if_include=lo
mount -t tmpfs none /var/lib

sudo() { test "$1" = palpatine; "$@"; }
srun() { mpirun -n 2 "$@"; }
start_solver() { "$STAGE/solver" > /dev/null & echo $!; }

# An agent runs for as long as the services do, a server until it has answered, and whatever needs a PMU on a faked one.
palpatine() {
    case "$*" in
        agent*)
            "$PALPATINE" "$@" 2> agent.log &
            until grep -qs profiling agent.log; do kill -0 $!; sleep 0.05; done
            "$STAGE/solver"; "$STAGE/solver"; "$STAGE/shop"
            kill $!; wait $!; rm agent.log ;;
        serve*)
            "$PALPATINE" "$@" &
            curl -sf --noproxy '*' --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:7878 > page.html
            grep -q '"name":' page.html; kill $!; wait $! || true ;;
        *topdown*) (cd "$STAGE"; ./fake -- "$@"; rm -f palpatine.plp) ;;
        *) "$PALPATINE" "$@" ;;
    esac
    echo "ran: palpatine $*"
}

# Runs the commands on standard input in a new folder, which has the files that they name.
run_block() {
    block=$(cat)
    cd "$(mktemp -dp "$STAGE")"
    cp "$STAGE"/{solver,in.melt,shop.go,go.mod} .
    for name in before after main branch run; do
        [[ $block != *$name.plp* ]] || cp "$STAGE/both.plp" $name.plp
    done
    [[ $block == *record* ]] || cp "$STAGE/both.plp" palpatine.plp
    trap 'echo "in this example: $block" >&2' EXIT
    eval "$block" < /dev/null
    trap - EXIT
}

mkdir -p src/solver
cp "$W/manual/solver.cpp" src/solver
cp "$W/burn.h" src
c++ -O2 -g -I "$ROOT/include" src/solver/solver.cpp -o solver
cp "$W/shapes.go" shop.go
go mod init shop
go build -o shop shop.go
mv in.melt20 in.melt
"$PALPATINE" record -o both.plp -- sh -c 'lmp -in in.melt -log none; ./solver'

# Version 1.3 ran a day and a half ago, and 1.4 has just run.
cc -shared -fPIC "$W/clock.c" -o clock
echo $((-36 * 3600)) > jump
LD_PRELOAD=./clock palpatine agent --clickhouse "clickhouse://$SERVER/profiles" --label version=1.3
palpatine agent --clickhouse "clickhouse://$SERVER/profiles" --label version=1.4
