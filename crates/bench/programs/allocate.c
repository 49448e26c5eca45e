/* Frees and allocates PAIRS blocks in all, on THREADS threads. Each thread keeps 1,024 blocks of up to
 * 512 bytes, replaces them at random, and allocates from four places twelve calls deep. */
#include <pthread.h>
#include <stdlib.h>

static long pairs;

#define PLACE(name)                                                  \
    __attribute__((noipa)) static void *name(size_t size) {          \
        void *block = malloc(size);                                  \
        __asm__ volatile("" : "+r"(block));                          \
        return block;                                                \
    }
PLACE(first) PLACE(second) PLACE(third) PLACE(fourth)

__attribute__((noipa)) static void descend(int depth) {
    if (depth > 0) {
        descend(depth - 1);
        __asm__ volatile("");
        return;
    }
    void *(*const places[])(size_t) = {first, second, third, fourth}, *blocks[1024] = {0};
    for (unsigned long turn = 0, random = 1; turn < (unsigned long)pairs; turn++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        void **block = &blocks[random >> 54];
        free(*block);
        *block = places[random >> 40 & 3](16 + 16 * (random >> 32 & 31));
    }
}

static void *work(void *unused) {
    descend(8);
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int count = atoi(argv[2]);
    pthread_t threads[count];
    pairs = atol(argv[1]) / count;
    for (int index = 0; index < count; index++)
        pthread_create(&threads[index], NULL, work, NULL);
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    return 0;
}
