/* Sends MARKS marks at PER_SECOND on average, in bursts of a thousand. A rate of 0 means no limit.
 * Prints the nanoseconds per mark in the first tenth and in the last half of the run.
 * Build it with -DSYSPROF for Sysprof's collector. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef SYSPROF
#include <sysprof-capture.h>
#define mark sysprof_collector_mark
#else
#include <syscap.h>
#define mark syscap_mark
#endif

static long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    long marks = atol(argv[1]), per_second = atol(argv[2]), first = 0, last = 0;
    long start = nanoseconds(CLOCK_MONOTONIC);
    for (long sent = 0; sent < marks; sent += 1000) {
        long before;
        while ((before = nanoseconds(CLOCK_MONOTONIC)) < (per_second ? start + sent * 1e9 / per_second : 0))
            ;
        for (int turn = 0; turn < 1000; turn++)
            mark(before, turn, "ui", "frame", "drawn");
        long spent = nanoseconds(CLOCK_MONOTONIC) - before;
        first += sent < marks / 10 ? spent : 0;
        last += sent >= marks / 2 ? spent : 0;
    }
    printf("%f %f\n", 10.0 * first / marks, 2.0 * last / marks);
    return 0;
}
