/* Prints two times in nanoseconds: a label's push and pop together, and a warm unwind per frame.
 * The unwind is measured only under a recorder. */
#include <syscap.h>

enum { PAIRS = 200000000, WALKS = 20000, SHALLOW = 20, DEEP = 220 };

/* Each level is a distinct function, as in a real stack. */
#define LEVEL(name, next)                                        \
    __attribute__((noipa)) static double name(int depth) {       \
        volatile char locals[24];                                \
        locals[0] = 0;                                           \
        return (depth ? next(depth - 1) : walks()) + locals[0];  \
    }

__attribute__((noipa)) static double walks(void) {
    int64_t start = syscap_now();
    for (int turn = 0; turn < WALKS; turn++)
        syscap_sample();
    return (double)(syscap_now() - start) / WALKS;
}

static double first(int depth);
LEVEL(fourth, first)
LEVEL(third, fourth)
LEVEL(second, third)
LEVEL(first, second)

int main(void) {
    static const syscap_label label = {"function", "file", 1};
    int64_t start = syscap_now();
    for (int turn = 0; turn < PAIRS; turn++) {
        syscap_label_push(&label);
        __asm__ volatile("" ::: "memory");
        syscap_label_pop();
    }
    double pair = (double)(syscap_now() - start) / PAIRS;
    /* These calls fill the ring buffer once, so that its pages are faulted in. */
    first(DEEP), first(DEEP);
    printf("%f %f\n", pair, (first(DEEP) - first(SHALLOW)) / (DEEP - SHALLOW));
    return 0;
}
