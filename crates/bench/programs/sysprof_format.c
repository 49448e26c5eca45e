/* Writes FRAMES samples of 20 addresses to FILE with Sysprof's writer, and reads them back. Prints
 * the seconds that each took, and the sum of the addresses. */
#include <stdio.h>
#include <stdlib.h>
#include <sysprof-capture.h>

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    SysprofCaptureAddress stack[20], sum = 0;
    for (int i = 0; i < 20; i++)
        stack[i] = i;

    int64_t start = SYSPROF_CAPTURE_CURRENT_TIME;
    SysprofCaptureWriter *writer = sysprof_capture_writer_new(argv[1], 0);
    for (long frame = 1, frames = atol(argv[2]); frame <= frames; frame++) {
        stack[0] = frame;
        sysprof_capture_writer_add_sample(writer, frame, 0, 1, 1, stack, 20);
    }
    sysprof_capture_writer_unref(writer);

    int64_t written = SYSPROF_CAPTURE_CURRENT_TIME;
    SysprofCaptureReader *reader = sysprof_capture_reader_new(argv[1]);
    SysprofCaptureFrameType type;
    while (sysprof_capture_reader_peek_type(reader, &type)) {
        const SysprofCaptureSample *sample = sysprof_capture_reader_read_sample(reader);
        for (unsigned i = 0; i < sample->n_addrs; i++)
            sum += sample->addrs[i];
    }
    printf("%f %f %lu\n", (written - start) / 1e9, (SYSPROF_CAPTURE_CURRENT_TIME - written) / 1e9, sum);
    return 0;
}
