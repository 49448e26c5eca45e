/* syscap: puts a program's own marks, logs and counters on its profile's timeline.
 *
 * Run the program under `syscap record` or `sysprof-cli`. When nothing records, each call returns at
 * once. Link with `pkg-config --cflags --libs syscap`.
 *
 * Each thread writes to a ring of its own, which it makes at its first event. After that an event
 * takes no lock, allocation or system call. If the ring is full, the event is dropped and counted.
 * No call changes errno, and all but the printf helpers and those that make or free a counter may
 * be used in a signal handler, in an allocator and after fork. If the library was loaded by dlopen,
 * the C library allocates during a thread's first event, so send that one from ordinary code.
 *
 * Strings are copied, may be NULL, and are cut between UTF-8 characters if they are too long.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef SYSCAP_H
#define SYSCAP_H

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether a recorder takes this process's events. Use it to skip work that only serves them. */
bool syscap_is_active(void);

/* Nanoseconds of CLOCK_MONOTONIC, the clock of all times here. */
int64_t syscap_now(void);

/* Marks a span of time. The group keeps 23 bytes, the name 39 and the message 4,000. Marks are summed
 * by group and name, so put what varies in the message. */
void syscap_mark(int64_t start, int64_t duration, const char *group, const char *name,
                 const char *message);

/* The levels of log messages. They have the values of GLib's, and its others may be used too. */
enum {
    SYSCAP_LEVEL_ERROR = 4,
    SYSCAP_LEVEL_WARNING = 16,
    SYSCAP_LEVEL_INFO = 64,
    SYSCAP_LEVEL_DEBUG = 128
};

/* Logs a message. The domain keeps 31 bytes and the message 4,000. */
void syscap_log(int level, const char *domain, const char *message);

/* A value that is drawn over time. Any thread may set it, until it is freed. The category and the
 * name keep 31 bytes each, and the description 51. A value of the other type is converted. */
typedef struct syscap_counter syscap_counter;

syscap_counter *syscap_counter_new_int(const char *category, const char *name, const char *description);
syscap_counter *syscap_counter_new_float(const char *category, const char *name, const char *description);
void syscap_counter_set_int(syscap_counter *counter, int64_t value);
void syscap_counter_set_float(syscap_counter *counter, double value);
void syscap_counter_free(syscap_counter *counter);

/* These record the caller's stack, up to 256 frames: as a sample that stands for no CPU time, as
 * the entering or leaving of a function, and as the place where memory was allocated. They need
 * 8 KiB of stack themselves, which is more than SIGSTKSZ leaves. */
void syscap_sample(void);
void syscap_trace_enter(void);
void syscap_trace_leave(void);
void syscap_allocated(const void *address, size_t size);

/* Records that the block at `address` was freed. */
void syscap_freed(const void *address);

#ifdef __GNUC__
#define SYSCAP_PRINTF_(string, first) __attribute__((format(printf, string, first)))

/* As a function's last call, these would become jumps, and the function would not be in the stack. */
static inline void syscap_keep_frame_(void) { __asm__ __volatile__(""); }
#define syscap_sample() syscap_sample(), syscap_keep_frame_()
#define syscap_trace_enter() syscap_trace_enter(), syscap_keep_frame_()
#define syscap_trace_leave() syscap_trace_leave(), syscap_keep_frame_()
#define syscap_allocated(...) syscap_allocated(__VA_ARGS__), syscap_keep_frame_()

struct syscap_scope_ {
    const char *group, *name;
    int64_t start;
};

static inline void syscap_scope_end_(const struct syscap_scope_ *scope) {
    if (scope->start != 0)
        syscap_mark(scope->start, syscap_now() - scope->start, scope->group, scope->name, NULL);
}

#define SYSCAP_JOIN_(a, b) a##b
#define SYSCAP_SCOPE_NAME_(number) SYSCAP_JOIN_(syscap_scope_, number)

/* Marks the time from here to the end of the block. The strings must last until then. */
#define SYSCAP_SCOPE(group, name)                                                       \
    const struct syscap_scope_ SYSCAP_SCOPE_NAME_(__COUNTER__)                          \
        __attribute__((cleanup(syscap_scope_end_), unused)) = {                         \
            (group), (name), syscap_is_active() ? syscap_now() : 0}
#else
#define SYSCAP_PRINTF_(string, first)
#endif

/* The printf helpers format nothing unless someone records. */
#define SYSCAP_FORMAT_(call)                                \
    if (syscap_is_active()) {                               \
        char message[4004];                                 \
        int error = errno;                                  \
        message[0] = 0;                                     \
        vsnprintf(message, sizeof message, format, values); \
        errno = error;                                      \
        call;                                               \
    }

SYSCAP_PRINTF_(5, 0)
static inline void syscap_mark_vprintf(int64_t start, int64_t duration, const char *group,
                                       const char *name, const char *format, va_list values) {
    SYSCAP_FORMAT_(syscap_mark(start, duration, group, name, message))
}

SYSCAP_PRINTF_(5, 6)
static inline void syscap_mark_printf(int64_t start, int64_t duration, const char *group,
                                      const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    syscap_mark_vprintf(start, duration, group, name, format, values);
    va_end(values);
}

SYSCAP_PRINTF_(3, 0)
static inline void syscap_log_vprintf(int level, const char *domain, const char *format, va_list values) {
    SYSCAP_FORMAT_(syscap_log(level, domain, message))
}

SYSCAP_PRINTF_(3, 4)
static inline void syscap_log_printf(int level, const char *domain, const char *format, ...) {
    va_list values;
    va_start(values, format);
    syscap_log_vprintf(level, domain, format, values);
    va_end(values);
}

#ifdef __cplusplus
}
#endif

#endif
