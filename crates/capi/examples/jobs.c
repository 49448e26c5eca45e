/* Works through a queue of jobs.
 *
 *   cc jobs.c $(pkg-config --cflags --libs syscap) -o jobs
 *   syscap record -- ./jobs
 *   syscap report --view marks */
#include <syscap.h>

static void run_job(int number) {
    SYSCAP_SCOPE("queue", "job");
    for (volatile int i = 0; i < number * 1000000; i++)
        ;
}

int main(void) {
    syscap_counter *waiting = syscap_counter_new_int("queue", "waiting", "jobs in the queue");
    int64_t start = syscap_now();
    for (int number = 1; number <= 10; number++) {
        syscap_counter_set_int(waiting, 10 - number);
        run_job(number);
    }
    syscap_mark_printf(start, syscap_now() - start, "queue", "batch", "%d jobs", 10);
    syscap_log(SYSCAP_LEVEL_INFO, "queue", "the queue is empty");
    syscap_counter_free(waiting);
    return 0;
}
