/* Two threads price orders and log each one. The log has two faults for the guide to find. */
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static int log_file;

static double price(int order) {
    double sum = 0;
    for (int item = 1; item < 20000; item++) sum += sqrt(order + item);
    return sum;
}

static void log_order(int order, double amount) {
    pthread_mutex_lock(&log_lock);
    dprintf(log_file, "%d %.2f\n", order, amount);
    fsync(log_file);
    pthread_mutex_unlock(&log_lock);
}

static void *serve(void *unused) {
    for (int order = 0; order < 2000; order++) log_order(order, price(order));
    return unused;
}

int main(void) {
    log_file = open("orders.log", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    pthread_t other;
    pthread_create(&other, NULL, serve, NULL);
    serve(NULL);
    pthread_join(other, NULL);
}
