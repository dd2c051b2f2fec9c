// `hog` holds a lock for 4 ms at a time while `visit` wants it, beside idle workers and a joining
// main thread. It prints the nanoseconds that `visit` waited.
// Usage: locks static|heap|shared|openmp|kinds
#undef _GNU_SOURCE
#include "burn.h"
#include <arpa/inet.h>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <pthread.h>
#include <shared_mutex>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <vector>

#define PLAIN extern "C" KEEP

const int ROUNDS = 100;
pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static std::mutex *heap_lock = new std::mutex;
std::shared_mutex index_lock;
static std::string mode;
static std::atomic<bool> is_over;
static double waited_ms;

// Runs `work` under the mode's lock. It is a macro so that the lock is taken in its user.
#define LOCKED(work) \
    if (mode == "static") { pthread_mutex_lock(&ledger_lock); work; pthread_mutex_unlock(&ledger_lock); } \
    else if (mode == "heap") { std::lock_guard guard(*heap_lock); work; } \
    else if (mode == "shared") { std::unique_lock guard(index_lock); work; } \
    else { _Pragma("omp critical(books)") { work; } }

PLAIN void hog() {
    for (int round = 0; round < ROUNDS; round++) {
        LOCKED(BURN(4));
        usleep(1000);
    }
    is_over = true;
}

PLAIN void visit() {
    while (!is_over) {
        double start = clock_ms(CLOCK_MONOTONIC);
        LOCKED(waited_ms += clock_ms(CLOCK_MONOTONIC) - start);
        usleep(500);
    }
}

static void contend() {
    std::mutex queue;
    std::condition_variable has_work;
    std::vector<std::thread> workers;
    for (int worker = 0; worker < 8; worker++)
        workers.emplace_back([&] {
            std::unique_lock guard(queue);
            has_work.wait(guard, [] { return is_over.load(); });
        });
    std::thread holder(hog), waiter(visit);
    holder.join();
    waiter.join();
    has_work.notify_all();
    for (auto &worker : workers) worker.join();
    printf("%.0f\n", waited_ms * 1e6);
}

// Waits for a timer for 0.1 s, a child for 0.2 s, a pipe for 0.3 s and the network for 0.4 s.
static void wait_for_each_kind() {
    char byte = 0;
    int tube[2], socket_ = socket(AF_INET, SOCK_DGRAM, 0);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    if (pipe(tube) || bind(socket_, (sockaddr *)&address, length) || getsockname(socket_, (sockaddr *)&address, &length)) exit(1);
    usleep(100000);
    if (fork() == 0) _exit(usleep(200000));
    wait(nullptr);
    std::thread sender([&] {
        usleep(300000);
        if (write(tube[1], &byte, 1) != 1) exit(1);
        usleep(400000);
        sendto(socket_, &byte, 1, 0, (sockaddr *)&address, length);
    });
    if (read(tube[0], &byte, 1) != 1 || recv(socket_, &byte, 1, 0) != 1) exit(1);
    sender.join();
}

int main(int, char **arguments) {
    mode = arguments[1];
    if (mode == "kinds") wait_for_each_kind();
    else contend();
}
