/* syscap: puts a program's own marks, logs and counters on its profile's timeline, and lets it
 * profile itself.
 *
 * Run the program under `syscap record` or `sysprof-cli`. When nothing records, each call returns at
 * once. Link with `pkg-config --cflags --libs syscap`.
 *
 * Each thread writes to a ring of its own, which it makes at its first event. After that an event
 * takes no lock, allocation or system call. If the ring is full, the event is dropped and counted.
 * No event changes errno, and all but the printf helpers and those that make or free a counter may
 * be sent in a signal handler, in an allocator and after fork. If the library was loaded by dlopen,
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

/* Samples the program from inside, and writes a capture, with the program's marks, logs and counters
 * in it. It needs no recorder and no privilege, but glibc, on x86-64 or AArch64.
 *
 * One runs at a time in a process. In the child of a fork none runs, and any may be started. Any
 * thread may call these functions, but no signal handler. They take NULL for a profiler that does not run. */
typedef struct syscap_profiler syscap_profiler;

/* The signal of the profiler's timers and perf events: a real-time one, so SIGPROF stays the program's. */
#define SYSCAP_PROFILER_SIGNAL 58

enum {
    SYSCAP_CLOCK_CPU = 0, /* Each thread's CPU time. A thread that waits gets no signal. */
    SYSCAP_CLOCK_WALL = 1 /* Real time. Calls such as poll and nanosleep then fail with EINTR. */
};

enum {
    SYSCAP_STACKS_MIXED = 0, /* Native frames, with labels in their places among them. */
    SYSCAP_STACKS_LABELS = 1,
    SYSCAP_STACKS_NATIVE = 2
};

enum {
    /* Samples only the threads that call syscap_profiler_add_this_thread. */
    SYSCAP_PROFILER_CHOSEN_THREADS = 1,
    /* Each SIGUSR2 starts or stops it. Errors then go to standard error. The child of a fork
     * needs a profiler of its own for this. */
    SYSCAP_PROFILER_TOGGLE_BY_SIGUSR2 = 2,
    /* Installs no handler. The host's own call syscap_chain_signal. */
    SYSCAP_PROFILER_HOST_OWNS_SIGNALS = 4,
    /* SYSCAP_OUTPUT and SYSCAP_RATE, where they are set, override the options. */
    SYSCAP_PROFILER_ENVIRONMENT = 8
};

/* Set the size, and leave at zero what is to have its default. With neither a path nor a descriptor,
 * samples go to `syscap record` if that runs the program, or else to SYSPROF_TRACE_FD, or else to
 * syscap-%PID%.syscap in the temporary folder. */
typedef struct syscap_profiler_options {
    size_t size;         /* sizeof(syscap_profiler_options) */
    const char *path;    /* %PID%, %TID% and %ADDRESS% are replaced. An old file is kept as PATH.old. */
    const char *address; /* What %ADDRESS% stands for. */
    int fd;              /* Above 0. It is duplicated, and a file is emptied at the first run. */
    uint32_t rate;       /* Samples a second for each thread, up to 10,000; by default 1,000. */
    uint32_t clock;      /* SYSCAP_CLOCK_ */
    uint32_t stacks;     /* SYSCAP_STACKS_ */
    uint32_t flags;      /* SYSCAP_PROFILER_ */
    uint32_t reserved;
} syscap_profiler_options;

/* Says why the calling thread's last call that returned false or NULL failed, until another fails. */
const char *syscap_error(void);

/* Makes one, which does not run yet. The options may be NULL. */
syscap_profiler *syscap_profiler_new(const syscap_profiler_options *options);

/* Starts one if SYSCAP_OUTPUT is set, and stores it or NULL. With no place for it, it runs until exit. */
bool syscap_profiler_start_from_env(syscap_profiler **profiler);

/* A later run gets a numbered file, or is added to what a descriptor holds. */
bool syscap_profiler_start(syscap_profiler *profiler);

/* Completes the capture, as freeing it and exit do. False if the run met an error. */
bool syscap_profiler_stop(syscap_profiler *profiler);
bool syscap_profiler_is_running(const syscap_profiler *profiler);

/* Gives the file of the latest run as snprintf would: empty if there is none. */
size_t syscap_profiler_path(const syscap_profiler *profiler, char *buffer, size_t size);

/* Has the calling thread sampled from now on and in later runs, and unblocks the timers' signal for
 * it. Without this, a new thread is found within about 10 ms. */
void syscap_profiler_add_this_thread(syscap_profiler *profiler);
void syscap_profiler_free(syscap_profiler *profiler);

/* For a handler with SA_SIGINFO, which passes its second and third arguments. Returns whether the
 * signal was the profiler's, and keeps errno. */
bool syscap_chain_signal(const void *info, const void *context);

/* Keeps the calling thread out of the profiler's samples for a while. Pauses nest. */
void syscap_pause(void);
void syscap_resume(void);

/* A frame of an interpreted function, for the profiler's samples. A function's name keeps 400 bytes
 * and a file's 600; the file may be NULL and the line 0. */
typedef struct syscap_label {
    const char *function, *file;
    uint32_t line;
} syscap_label;

/* Nothing is copied: a label and its strings are read at each sample, so they must last until the
 * pop, and only the line may be changed meanwhile. Among native frames, a label comes just inside the
 * function that pushed it. A thread keeps its outermost 1,024; deeper ones are counted. Do not push
 * in a signal handler. */
void syscap_label_push(const syscap_label *label);
void syscap_label_pop(void);

/* For longjmp: note the depth, and pop to it before the jump ends the labels' lives. */
uint32_t syscap_label_depth(void);
void syscap_label_pop_to(uint32_t depth);

#if defined __GNUC__ && (defined __x86_64__ || defined __aarch64__)
struct syscap_labels_ {
    uint32_t depth, capacity;
    struct syscap_frame_ {
        const syscap_label *label;
        const void *sp;
        const char *function, *file;
    } *frames;
};

struct syscap_labels_ *syscap_labels_(void);

#define SYSCAP_INLINE_ static inline __attribute__((always_inline))

SYSCAP_INLINE_ struct syscap_labels_ *syscap_own_labels_(void) {
    static __thread struct syscap_labels_ *labels;
    if (__builtin_expect(!labels, 0))
        labels = syscap_labels_();
    return labels;
}

SYSCAP_INLINE_ void syscap_label_push_(const syscap_label *label) {
    struct syscap_labels_ *labels = syscap_own_labels_();
    uint32_t depth = labels->depth;
    if (__builtin_expect(depth < labels->capacity, 1)) {
        const void *sp;
#ifdef __aarch64__
        __asm__ __volatile__("mov %0, sp" : "=r"(sp));
#else
        __asm__ __volatile__("mov {%%rsp, %0|%0, rsp}" : "=r"(sp));
#endif
        labels->frames[depth].label = label;
        labels->frames[depth].sp = sp;
        labels->frames[depth].function = label->function;
        labels->frames[depth].file = label->file;
    }
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(&labels->depth, depth + 1, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

SYSCAP_INLINE_ void syscap_label_pop_(void) {
    struct syscap_labels_ *labels = syscap_own_labels_();
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (__builtin_expect(labels->depth > 0, 1))
        __atomic_store_n(&labels->depth, labels->depth - 1, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

#define syscap_label_push(...) syscap_label_push_(__VA_ARGS__)
#define syscap_label_pop() syscap_label_pop_()
#endif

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

static inline void syscap_label_end_(const syscap_label *label) {
    (void)label;
    syscap_label_pop();
}

#define SYSCAP_LABEL_AS_(name, function, file, line)                                    \
    const syscap_label name __attribute__((cleanup(syscap_label_end_))) = {             \
        (function), (file), (line)};                                                    \
    syscap_label_push(&name)
#define SYSCAP_LABEL_NAMED_(...) SYSCAP_LABEL_AS_(__VA_ARGS__)

/* Pushes a label until the end of the block. The strings must last until then. */
#define SYSCAP_LABEL(function, file, line)                                              \
    SYSCAP_LABEL_NAMED_(SYSCAP_SCOPE_NAME_(__COUNTER__), function, file, line)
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
