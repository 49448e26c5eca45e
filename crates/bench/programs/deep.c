/* Does a fixed amount of work, 200 calls deep. */
static volatile unsigned sink;

__attribute__((noipa)) static void recurse(int depth) {
    volatile char locals[128];
    locals[0] = 0;
    if (depth > 0)
        recurse(depth - 1);
    else
        for (unsigned turn = 0, x = 1; turn < 5000000; turn++)
            sink = x = x * x * x + turn;
    locals[0]++;
}

int main(void) {
    for (int round = 0; round < 100; round++)
        recurse(200);
    return 0;
}
