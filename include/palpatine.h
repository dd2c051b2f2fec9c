/* Names regions of a C or C++ program for palpatine. There is nothing to link, and each edge is one
   `nop` until a recording starts. MIT OR Apache-2.0.

       PALPATINE_BEGIN("step");
       ...
       PALPATINE_END();

   These are the USDT probes palpatine:region_begin(const char *name) and palpatine:region_end. */
#ifndef PALPATINE_H
#define PALPATINE_H

/* A note as SystemTap defines it: the probe's address, a base, a semaphore (none), and three strings.
   The `?` keeps it with its function, when that is in a group that the linker may drop. */
#define PALPATINE_PROBE_(name, arguments)                  \
    "7701: nop\n"                                          \
    ".pushsection .note.stapsdt, \"?\", \"note\"\n"        \
    ".balign 4\n"                                          \
    ".4byte 8, 7703f - 7702f, 3\n"                         \
    ".asciz \"stapsdt\"\n"                                 \
    "7702: .8byte 7701b, 0, 0\n"                           \
    ".asciz \"palpatine\", \"" name "\", \"" arguments "\"\n" \
    "7703: .balign 4\n"                                    \
    ".popsection\n"

/* Reading the first byte brings the name's page in, where the kernel program can see it. */
#define PALPATINE_BEGIN(name)                                                          \
    do {                                                                               \
        const char *palpatine_name_ = (name);                                          \
        __asm__ volatile(PALPATINE_PROBE_("region_begin", "8@%0")                      \
                         :                                                             \
                         : "r"(palpatine_name_), "r"(*(const volatile char *)palpatine_name_) \
                         : "memory");                                                  \
    } while (0)

#define PALPATINE_END() __asm__ volatile(PALPATINE_PROBE_("region_end", "") : : : "memory")

#endif
