/* Frees and allocates PAIRS blocks, each from one of 256 stacks that are chosen at random. Every
 * allocation makes 15 calls: eight choose between two functions, and the last seven are the same. */
#include <stdlib.h>

#define FUNCTION(name, call)                                               \
    __attribute__((noipa)) static void *name(unsigned path, size_t size) { \
        void *block = call;                                                \
        __asm__ volatile("" : "+r"(block));                                \
        return block;                                                      \
    }
#define CHOOSE(level) (path & 1 ? left##level : right##level)(path >> 1, size)
#define LEVEL(level, call) FUNCTION(left##level, call) FUNCTION(right##level, call)

FUNCTION(common7, ((void)path, malloc(size)))
FUNCTION(common6, common7(path, size))
FUNCTION(common5, common6(path, size))
FUNCTION(common4, common5(path, size))
FUNCTION(common3, common4(path, size))
FUNCTION(common2, common3(path, size))
FUNCTION(common1, common2(path, size))
LEVEL(8, common1(path, size))
LEVEL(7, CHOOSE(8))
LEVEL(6, CHOOSE(7))
LEVEL(5, CHOOSE(6))
LEVEL(4, CHOOSE(5))
LEVEL(3, CHOOSE(4))
LEVEL(2, CHOOSE(3))
LEVEL(1, CHOOSE(2))

int main(int argc, char **argv) {
    static void *blocks[1024];
    if (argc != 2)
        return 2;
    for (unsigned long turn = strtoul(argv[1], NULL, 10), random = 1; turn > 0; turn--) {
        random = random * 6364136223846793005 + 1442695040888963407;
        unsigned path = random >> 40 & 255;
        size_t size = 16 + 16 * (random >> 32 & 31);
        void **block = &blocks[random >> 54];
        free(*block);
        *block = CHOOSE(1);
    }
    return 0;
}
