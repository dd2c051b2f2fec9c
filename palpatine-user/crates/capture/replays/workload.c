// The programs and libraries behind the replay fixtures. They use no libc, so that each file is a
// few kilobytes and every stack is known: _start, run, and one function named by -DWORK.
#include <elf.h>
#include <sys/mman.h>
#include <sys/syscall.h>

__attribute__((noipa)) void WORK(void) {
    for (volatile long i = 0; i < 6000000; i++) {}
}

#ifndef LIBRARY
static long call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

// With no argument it works. With a program, it then runs that in a child. With two libraries, it
// maps one after the other at the same address, and calls the entry point of each.
__attribute__((noipa)) void run(long *stack) {
    long count = stack[0];
    char **words = (char **)(stack + 1);
    if (count < 3) WORK();
    if (count == 2) {
        if (call(SYS_fork, 0, 0, 0, 0, 0) == 0) call(SYS_execve, (long)words[1], (long)(words + 1), 0, 0, 0);
        call(SYS_wait4, -1, 0, 0, 0, 0);
    }
    for (long i = 1; count == 3 && i < count; i++) {
        long file = call(SYS_open, (long)words[i], 0, 0, 0, 0);
        long start = call(SYS_mmap, 0x10000000, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file);
        ((void (*)(void))(start + ((Elf64_Ehdr *)start)->e_entry))();
    }
    call(SYS_exit, 0, 0, 0, 0, 0);
}

__asm__(".globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip;"
        "mov %rsp, %rdi; call run; hlt; .cfi_endproc; .size _start, . - _start");
#endif
