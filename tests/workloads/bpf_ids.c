/* Reads `prog_id: N` and `map_id: N`, as fdinfo has them, and fails if the kernel still has one. */
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    union bpf_attr asked = {0};
    for (char kind[16]; scanf("%15s %u", kind, &asked.start_id) == 2;)
        if (syscall(SYS_bpf, kind[0] == 'p' ? BPF_PROG_GET_FD_BY_ID : BPF_MAP_GET_FD_BY_ID, &asked, sizeof asked) >= 0) return 1;
    return 0;
}
