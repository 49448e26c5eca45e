/* Copies blocks of memory, below 100 KiB of stack: more than the kernel copies for a sample. */
#include <string.h>

static char source[16384], target[sizeof source];
static volatile size_t size = sizeof source;

__attribute__((noipa)) static void recurse(int depth) {
    volatile char locals[1000];
    locals[0] = 0;
    if (depth > 0)
        recurse(depth - 1);
    else
        for (long turn = 0; turn < 8000000; turn++) {
            memcpy(target, source, size);
            __asm__ volatile("" : : "r"(target), "r"(source) : "memory");
        }
    locals[0]++;
}

int main(void) {
    recurse(100);
    return 0;
}
