/* Known bytes to and from files. Usage: transfers [family|mixed|places|tiny|sync|mapped|ring|filtered [SECONDS]] */
#include "burn.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define BLOCK 65536
#define CHECK(call) do { if ((call) < 0) { perror(#call); exit(1); } } while (0)

static char block[BLOCK];
static struct iovec halves[] = {{block, BLOCK / 2}, {block + BLOCK / 2, BLOCK / 2}};

static int create(const char *path) { return open(path, O_RDWR | O_CREAT | O_TRUNC, 0644); }

/* 400 blocks in 400 calls. */
KEEP void store(int file) {
    for (long round = 0; round < 100; round++) {
        CHECK(write(file, block, BLOCK));
        CHECK(writev(file, halves, 2));
        CHECK(pwrite(file, block, BLOCK, round * BLOCK));
        CHECK(pwritev(file, halves, 2, round * BLOCK));
    }
}

/* 200 blocks in 200 calls. */
KEEP void load(int file) {
    lseek(file, 0, SEEK_SET);
    for (long round = 0; round < 50; round++) {
        CHECK(read(file, block, BLOCK));
        CHECK(readv(file, halves, 2));
        CHECK(pread(file, block, BLOCK, round * BLOCK));
        CHECK(preadv(file, halves, 2, round * BLOCK));
    }
}

/* 20 blocks from one file to the other. */
KEEP void copy(int from, int to) {
    for (int round = 0; round < 10; round++) {
        off_t start = 0;
        CHECK(sendfile(to, from, &start, BLOCK));
        CHECK(copy_file_range(from, &start, to, NULL, BLOCK, 0));
    }
}

/* 100 pages through a pipe, and 200 through a socket. */
KEEP void converse(void) {
    int tube[2], sockets[2];
    CHECK(pipe(tube));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    for (int round = 0; round < 100; round++) {
        CHECK(write(tube[1], block, 4096));
        CHECK(read(tube[0], block, 4096));
        CHECK(send(sockets[1], block, 8192, 0));
        CHECK(recv(sockets[0], block, 8192, MSG_WAITALL));
    }
}

static void family(void) {
    int data = create("data"), deleted = create("deleted"), renamed = create("draft");
    store(data);
    load(data);
    copy(data, create("<b>copy\033[31m"));
    unlink("deleted");
    store(deleted);
    store(renamed);
    rename("draft", "final");
    CHECK(write(renamed, block, BLOCK));
    CHECK(fdatasync(renamed));
    converse();
}

KEEP void dribble(int file) {
    for (int round = 0; round < 300000; round++) CHECK(write(file, block, 10));
}

KEEP void put(int file, long bytes) { CHECK(pwrite(file, block, bytes, 0)); }
KEEP void put_page(int file) { put(file, 4096); RETURN_HERE(); }
KEEP void put_word(int file) { put(file, 8); RETURN_HERE(); }

/* More calls than get a walk, through one wrapper, to files whose names differ only at the end. */
static void mix_sizes(void) {
    int pages = memfd_create("part_one", 0), words = memfd_create("part_two", 0);
    for (int round = 0; round < 50000; round++) {
        put_page(pages);
        put_word(pages);
        put_word(words);
    }
}

/* One byte from each of 48 places, which differ in the depth of the stack. */
KEEP void descend(int file, int depth) {
    CHECK(write(file, block, 1));
    if (depth < 47) descend(file, depth + 1);
    RETURN_HERE();
}

static void write_from_many_places(void) {
    int file = create("/dev/null");
    /* The unwind tables are asked for, and get time to load. */
    descend(file, 47);
    usleep(200000);
    for (int round = 0; round < 5000; round++) descend(file, 0);
}

KEEP void commit(int file) {
    for (int round = 0; round < 300; round++) {
        CHECK(write(file, block, 4096));
        CHECK(fsync(file));
    }
}

static void write_through_mapping(int file) {
    CHECK(ftruncate(file, 512 * BLOCK));
    memset(mmap(NULL, 512 * BLOCK, PROT_WRITE, MAP_SHARED, file, 0), 1, 512 * BLOCK);
}

static void enter_ring(void) {
    struct io_uring_params parameters = {0};
    int ring = syscall(SYS_io_uring_setup, 4, &parameters);
    if (ring >= 0 && syscall(SYS_io_uring_enter, ring, 0, 0, 0, NULL, 0) >= 0) puts("entered");
}

/* After some seconds, 100 syncs that a filter answers at once, as in a sandbox that turns them off. */
static void sync_filtered(int file, int seconds) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
    sleep(seconds);
    for (int round = 0; round < 100; round++) CHECK(fsync(file));
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "family";
    if (strcmp(mode, "tiny") == 0) dribble(create("log"));
    else if (strcmp(mode, "mixed") == 0) mix_sizes();
    else if (strcmp(mode, "places") == 0) write_from_many_places();
    else if (strcmp(mode, "sync") == 0) commit(create("journal"));
    else if (strcmp(mode, "mapped") == 0) write_through_mapping(create("mapped"));
    else if (strcmp(mode, "ring") == 0) enter_ring();
    else if (strcmp(mode, "filtered") == 0) sync_filtered(create("journal"), count > 2 ? atoi(arguments[2]) : 1);
    else family();
}
