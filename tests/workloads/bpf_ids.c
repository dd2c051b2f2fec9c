/* Reads `prog_id: N` and `map_id: N`, as fdinfo has them, and fails if the kernel still has one. */
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    union bpf_attr attr = {0};
    char kind[16];
    while (scanf("%15s %u", kind, &attr.start_id) == 2) {
        int command = kind[0] == 'p' ? BPF_PROG_GET_FD_BY_ID : BPF_MAP_GET_FD_BY_ID;
        if (syscall(SYS_bpf, command, &attr, sizeof attr) >= 0) return 1;
    }
    return 0;
}
