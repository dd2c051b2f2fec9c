/* loops KERNEL SIZE: runs one loop for 400 ms, and prints what is true of it as JSON.
 * Each kernel is in a function of its own name, and gets its sizes only when it runs. */
#include "burn.h"
#include <pthread.h>

#ifdef __clang__
#undef KEEP
#define KEEP __attribute__((noinline))
#endif

double table[1 << 22];
volatile double sink;
struct { volatile long first, second; } __attribute__((aligned(64))) counters;

KEEP void triad(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    for (long i = 0; i < n; i++) a[i] = b[i] + 0.5 * c[i];
}

KEEP double columns(long n, const double *matrix) {
    double sum = 0;
    for (long column = 0; column < n; column++)
        for (long row = 0; row < n; row++) sum += matrix[row * n + column];
    return sum;
}

/* The same, as a compiler leaves it that unrolls the outer loop. */
#define COLUMN(at) for (long row = 0; row < n; row++) sum += matrix[row * n + (at)];
KEEP double copies(long n, const double *matrix) {
    double sum = 0;
    for (long column = 0; column < n; column += 2) { COLUMN(column) COLUMN(column + 1) }
    return sum;
}

KEEP double reduction(long n, const double *a) {
    double sum = 0;
    for (long i = 0; i < n; i++) sum += a[i];
    return sum;
}

KEEP void recurrence(long n, double *a, const double *b) {
    for (long i = 1; i <= n; i++) a[i] = 0.5 * a[i - 1] + b[i];
}

KEEP void division(long n, double *restrict a, const double *restrict b, double by) {
    for (long i = 0; i < n; i++) a[i] = b[i] / by;
}

KEEP void short_rows(long rows, long width, double *restrict sums, const double *restrict a) {
    for (long row = 0; row < rows; row++)
        for (long i = 0; i < width; i++) sums[row] += a[row * width + i] * a[i];
}

KEEP long chase(long n, const long *next, long at) {
    for (long i = 0; i < n; i++) at = next[at];
    return at;
}

KEEP double gather(long n, const int *index) {
    double sum = 0;
    for (long i = 0; i < n; i++) sum += table[index[i]];
    return sum;
}

KEEP void sparse(long rows, const int *starts, double *restrict sums, const double *restrict a) {
    for (long row = 0; row < rows; row++) {
        double sum = 0;
        for (int i = starts[row]; i < starts[row + 1]; i++) sum += a[i];
        sums[row] = sum;
    }
}

KEEP void some_rows(long n, const char *is_active, double *restrict a) {
    for (long row = 0; row < n; row++)
        if (is_active[row])
            for (long i = 0; i < n; i++) a[i] = 0.5 * a[i] + 1;
}

struct point { float x, y, z; };
KEEP void points(long n, struct point *restrict a, const struct point *restrict b) {
    for (long i = 0; i < n; i++) {
        a[i].x += b[i].x;
        a[i].y += b[i].y;
        a[i].z += b[i].z;
    }
}

KEEP double kahan(long n, const double *a) {
    double sum = 0, lost = 0;
    for (long i = 0; i < n; i++) {
        double term = a[i] - lost;
        double next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    return sum;
}

KEEP long search(long n, const double *a) {
    for (long i = 0; i < n; i++)
        if (a[i] * a[i] + 0.5 * a[i] > 9) return i;
    return n;
}

KEEP void guarded(long n, double *restrict a, const double *restrict b) {
    for (long i = 0; i < n; i++) {
        double value = b[i] / (a[i] + 2);
        if (value < 0) value = 1 / value;
        a[i] = value;
    }
}

KEEP void products(long rows, long width, const int *index, double *restrict sums, const double *a) {
    for (long row = 0; row < rows; row++) {
        double sum = 0;
        for (long i = 0; i < width; i++) sum += a[i] * a[index[i]];
        sums[row] = sum;
    }
}

KEEP void *count(void *word) {
    while (cpu_ms() < 400)
        for (int i = 0; i < 100000; i++) __sync_fetch_and_add((volatile long *)word, 1);
    return NULL;
}

static double *ones(long n) {
    double *values = malloc(n * sizeof(double));
    for (long i = 0; i < n; i++) values[i] = 1;
    return values;
}

/* One cycle through all of 0 to n - 1, in a random order. */
static long *cycle(long n) {
    long *next = malloc(n * sizeof(long));
    for (long i = 0; i < n; i++) next[i] = i;
    for (long i = n - 1; i > 0; i--) {
        long other = random() % i;
        long kept = next[i];
        next[i] = next[other];
        next[other] = kept;
    }
    return next;
}

/* Repeats `call`, which does `iterations`, and reads the clock only now and then. */
#define RUN(call, iterations, trips, stride, footprint, flops) do { \
    long calls = 0; \
    long batch = 1 + 2000000 / (iterations); \
    double start = cpu_ms(); \
    for (; cpu_ms() < start + 400; calls += batch) \
        for (long repeat = 0; repeat < batch; repeat++) { call; RETURN_HERE(); } \
    double rate = calls * (iterations) / (cpu_ms() - start) * 1e3; \
    printf("{\"trip_count\": %ld, \"stride_bytes\": %ld, \"footprint_bytes\": %ld, " \
           "\"iterations_per_s\": %g, \"gflops\": %g}\n", \
           (long)(trips), (long)(stride), (long)(footprint), rate, rate * (flops) / 1e9); \
} while (0)
#define IS(name) !strcmp(argv[1], name)

int main(int argc, char **argv) {
    long n = atol(argv[argc - 1]);
    if (IS("triad")) {
        double *a = ones(n), *b = ones(n), *c = ones(n);
        RUN(triad(n, a, b, c), n, n, 8, 24 * n, 2);
    } else if (IS("columns")) {
        double *matrix = ones(n * n);
        RUN(sink = columns(n, matrix), n * n, n, 8 * n, 8 * n * n, 1);
    } else if (IS("copies")) {
        double *matrix = ones(n * n);
        RUN(sink = copies(n, matrix), n * n, n, 8 * n, 8 * n * n, 1);
    } else if (IS("reduction")) {
        double *a = ones(n);
        RUN(sink = reduction(n, a), n, n, 8, 8 * n, 1);
    } else if (IS("recurrence")) {
        double *a = ones(n + 1), *b = ones(n + 1);
        RUN(recurrence(n, a, b), n, n, 8, 16 * n, 2);
    } else if (IS("division")) {
        double *a = ones(n), *b = ones(n);
        RUN(division(n, a, b, n), n, n, 8, 16 * n, 1);
    } else if (IS("short_rows")) {
        double *sums = ones(500), *a = ones(500 * n);
        RUN(short_rows(500, n, sums, a), 500 * n, n, 8, 4000 * (n + 1), 2);
    } else if (IS("chase")) {
        long *next = cycle(n), at = 0;
        RUN(at = chase(100000, next, at), 100000, 100000, 0, 8 * n, 0);
        sink = at;
    } else if (IS("gather")) {
        int *index = malloc(n * sizeof(int));
        for (long i = 0; i < n; i++) index[i] = random() % (1 << 22);
        for (long i = 0; i < 1 << 22; i++) table[i] = 1;
        RUN(sink = gather(n, index), n, n, 0, 4 * n + sizeof table, 1);
    } else if (IS("sparse")) {
        /* Every other row has 40 values, and the rest have 5. */
        int *starts = calloc(n + 1, sizeof(int));
        for (long row = 0; row < n; row++) starts[row + 1] = starts[row] + (row % 2 ? 40 : 5);
        double *sums = ones(n), *a = ones(starts[n]);
        RUN(sparse(n, starts, sums, a), starts[n], 40, 8, 12 * n + 8L * starts[n], 1);
    } else if (IS("some_rows")) {
        char *is_active = calloc(n, 1);
        for (long row = 0; row < n; row += 3) is_active[row] = 1;
        double *a = ones(n);
        RUN(some_rows(n, is_active, a), (n + 2) / 3 * n, n, 8, 9 * n, 2);
    } else if (IS("points")) {
        struct point *a = calloc(n, sizeof *a), *b = calloc(n, sizeof *b);
        RUN(points(n, a, b), n, n, 12, 24 * n, 0);
    } else if (IS("kahan")) {
        double *a = ones(n);
        RUN(sink = kahan(n, a), n, n, 8, 8 * n, 4);
    } else if (IS("search")) {
        double *a = ones(n);
        RUN(sink = search(n, a), n, n, 8, 8 * n, 3);
    } else if (IS("guarded")) {
        double *a = ones(n), *b = ones(n);
        RUN(guarded(n, a, b), n, n, 8, 16 * n, 2);
    } else if (IS("products")) {
        int *index = calloc(n, sizeof(int));
        double *sums = ones(100), *a = ones(n);
        RUN(products(100, n, index, sums, a), 100 * n, n, 0, 12 * n + 800, 2);
    } else {
        /* `share 8` writes neighbouring words, `share 0` the same one, and `share 64` other lines. */
        static volatile long apart[16] __attribute__((aligned(64)));
        volatile long *mine = n == 64 ? apart : &counters.first;
        pthread_t thread;
        pthread_create(&thread, NULL, count, (void *)(mine + n / 8));
        count((void *)mine);
        pthread_join(thread, NULL);
    }
    return 0;
}
