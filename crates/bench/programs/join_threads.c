/* Creates and joins threads one after another, and prints the microseconds that each took. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { THREADS = 5000 };

static void *run(void *unused) { return unused; }

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(void) {
    double start = microseconds();
    for (int index = 0; index < THREADS; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL))
            return 1;
    }
    printf("%f\n", (microseconds() - start) / THREADS);
    return 0;
}
