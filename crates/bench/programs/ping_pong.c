/* Two processes pass a byte back and forth TRIPS times, and so do nothing but context switches. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int there[2], back[2];
    if (argc != 2 || pipe(there) != 0 || pipe(back) != 0)
        return 2;
    char byte = 0;
    int child = fork();
    for (long trip = atol(argv[1]); trip > 0; trip--)
        if (child ? write(there[1], &byte, 1) + read(back[0], &byte, 1) != 2
                  : read(there[0], &byte, 1) + write(back[1], &byte, 1) != 2)
            return 1;
    wait(NULL);
    return 0;
}
