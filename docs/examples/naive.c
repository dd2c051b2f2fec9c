/* A matrix product as the formula is written. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa))
void dgemm(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 800;
    double *a = malloc(sizeof *a * n * n), *b = malloc(sizeof *b * n * n);
    double *c = calloc(n * n, sizeof *c);
    for (int i = 0; i < n * n; i++) a[i] = i % 7, b[i] = i % 5;
    for (int round = 0; round < 4; round++) dgemm(n, a, b, c);
    printf("%.0f\n", c[n * n - 1]);
    return 0;
}
