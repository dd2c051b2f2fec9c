// output stdio|stream|binary: writes numbers as text on line 11 or 16, or unconverted.
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#define KEEP __attribute__((noipa))

KEEP void with_stdio(const std::vector<double> &field) {
    FILE *file = fopen("/dev/null", "w");
    for (double value : field) fprintf(file, "%g\n", value);
}

KEEP void with_stream(const std::vector<double> &field) {
    std::ofstream file("/dev/null");
    for (double value : field) file << value << '\n';
}

KEEP void in_binary(const std::vector<double> &field) {
    FILE *file = fopen("/dev/null", "w");
    for (int copy = 0; copy < 10; copy++)
        for (double value : field) fwrite(&value, sizeof value, 1, file);
}

int main(int, char **argv) {
    const std::string way = argv[1];
    (way == "stdio" ? with_stdio : way == "stream" ? with_stream : in_binary)(std::vector<double>(1000000, 0.123));
}
