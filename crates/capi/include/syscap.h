/* syscap: puts a program's own marks, logs and counters on its profile's timeline, and lets it
 * profile itself.
 *
 * Run the program under `syscap record` or `sysprof-cli`. Without a recorder, each call returns
 * immediately. Link with `pkg-config --cflags --libs syscap`.
 *
 * Each thread writes to its own ring buffer, which it creates at its first event. After that, an
 * event needs no lock, allocation or system call. If the ring is full, the event is dropped and
 * counted. No event changes errno.
 *
 * Events may be sent from a signal handler, from an allocator and after fork. That does not hold for
 * the printf helpers, or for creating and freeing a counter. If this library was loaded by dlopen,
 * the C library allocates during a thread's first event, so send that event from ordinary code.
 *
 * Strings are copied and may be NULL. A string that is too long is truncated between UTF-8 characters.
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

/* Returns whether this process's events are being recorded. Use it to skip work that is needed only
 * for events. */
bool syscap_is_active(void);

/* Returns the nanoseconds of CLOCK_MONOTONIC, which is the clock for all times in this header. */
int64_t syscap_now(void);

/* Marks a span of time. The group is truncated to 23 bytes, the name to 39 and the message to 4,000.
 * Reports add up marks by group and name, so put details that vary in the message. */
void syscap_mark(int64_t start, int64_t duration, const char *group, const char *name,
                 const char *message);

/* The levels of log messages. They have GLib's values, and GLib's other levels may be used too. */
enum {
    SYSCAP_LEVEL_ERROR = 4,
    SYSCAP_LEVEL_WARNING = 16,
    SYSCAP_LEVEL_INFO = 64,
    SYSCAP_LEVEL_DEBUG = 128
};

/* Logs a message. The domain is truncated to 31 bytes and the message to 4,000. */
void syscap_log(int level, const char *domain, const char *message);

/* A value that is plotted over time. Any thread may set a counter until it is freed. The category and
 * the name are truncated to 31 bytes each, and the description to 51. A value of the other numeric
 * type is converted. */
typedef struct syscap_counter syscap_counter;

syscap_counter *syscap_counter_new_int(const char *category, const char *name, const char *description);
syscap_counter *syscap_counter_new_float(const char *category, const char *name, const char *description);
void syscap_counter_set_int(syscap_counter *counter, int64_t value);
void syscap_counter_set_float(syscap_counter *counter, double value);
void syscap_counter_free(syscap_counter *counter);

/* These functions record the caller's stack, up to 256 frames: as a sample that represents no CPU
 * time, as the entry to or exit from a function, and as the site of an allocation. They use 8 KiB of
 * stack, which is more than an alternate signal stack of SIGSTKSZ has left. */
void syscap_sample(void);
void syscap_trace_enter(void);
void syscap_trace_leave(void);
void syscap_allocated(const void *address, size_t size);

/* Records that the block at `address` was freed. */
void syscap_freed(const void *address);

/* A profiler samples the program from inside, and writes a capture that also has the program's marks,
 * logs and counters. It needs no recorder and no privilege. It does need glibc, on x86-64 or AArch64.
 *
 * Only one profiler runs at a time in a process. In the child of a fork, no profiler is running, and
 * any may be started. Any thread may call the profiler's functions, but a signal handler may not.
 * They treat NULL as a profiler that is not running. */
typedef struct syscap_profiler syscap_profiler;

/* The signal of the profiler's timers. It is a real-time signal, so the program can still use SIGPROF.
 * To sample faster than the kernel's tick, a running profiler also uses SIGURG, unless the program
 * handles, ignores or blocks that. */
#define SYSCAP_PROFILER_SIGNAL 58

enum {
    SYSCAP_CLOCK_CPU = 0, /* Each thread's CPU time. A thread that waits gets no signal. */
    SYSCAP_CLOCK_WALL = 1 /* Real time. Calls such as poll and nanosleep then fail with EINTR. */
};

enum {
    SYSCAP_STACKS_MIXED = 0, /* Native frames, with labels interleaved in call order. */
    SYSCAP_STACKS_LABELS = 1,
    SYSCAP_STACKS_NATIVE = 2
};

enum {
    /* Samples only the threads that call syscap_profiler_add_this_thread. */
    SYSCAP_PROFILER_CHOSEN_THREADS = 1,
    /* Each SIGUSR2 starts or stops the profiler. Errors then go to standard error. The child of a
     * fork needs a profiler of its own for this. */
    SYSCAP_PROFILER_TOGGLE_BY_SIGUSR2 = 2,
    /* Installs no signal handler. The program's own handlers must call syscap_chain_signal. */
    SYSCAP_PROFILER_HOST_OWNS_SIGNALS = 4,
    /* SYSCAP_OUTPUT and SYSCAP_RATE, if they are set, override the options. */
    SYSCAP_PROFILER_ENVIRONMENT = 8
};

/* A profiler's options. Set the size, and leave a field at zero for its default. With neither a path
 * nor a descriptor, samples go to `syscap record` if that runs the program, or else to
 * SYSPROF_TRACE_FD, or else to syscap-%PID%.syscap in the temporary folder. */
typedef struct syscap_profiler_options {
    size_t size;         /* sizeof(syscap_profiler_options) */
    const char *path;    /* %PID%, %TID% and %ADDRESS% are replaced. An old file is kept as PATH.old. */
    const char *address; /* The text that replaces %ADDRESS%. */
    int fd;              /* A descriptor above 0, which is duplicated. The first run truncates a file. */
    uint32_t rate;       /* Samples per second for each thread, up to 10,000; by default 1,000. */
    uint32_t clock;      /* A SYSCAP_CLOCK_ constant. */
    uint32_t stacks;     /* A SYSCAP_STACKS_ constant. */
    uint32_t flags;      /* Any of the SYSCAP_PROFILER_ flags. */
    uint32_t reserved;
} syscap_profiler_options;

/* Returns the reason for the calling thread's latest failure, which a function reports by returning
 * false or NULL. The string is valid until another call fails on that thread. */
const char *syscap_error(void);

/* Creates a profiler, without starting it. The options may be NULL. */
syscap_profiler *syscap_profiler_new(const syscap_profiler_options *options);

/* Starts a profiler if SYSCAP_OUTPUT is set, and stores it, or else NULL, in `*profiler`. If `profiler`
 * is NULL, the profiler runs until the process exits. */
bool syscap_profiler_start_from_env(syscap_profiler **profiler);

/* Starts a run. A later run writes a numbered file, or appends to the same descriptor. */
bool syscap_profiler_start(syscap_profiler *profiler);

/* Stops the run and completes the capture, as freeing the profiler and calling exit also do. Returns
 * false if the run had an error. */
bool syscap_profiler_stop(syscap_profiler *profiler);
bool syscap_profiler_is_running(const syscap_profiler *profiler);

/* Copies the path of the latest run's file, and returns its length, as snprintf does. The path is
 * empty if there is no such file. */
size_t syscap_profiler_path(const syscap_profiler *profiler, char *buffer, size_t size);

/* Samples the calling thread from now on, including in later runs, and unblocks SYSCAP_PROFILER_SIGNAL
 * on it. Without this call, a new thread is found within about 10 ms. */
void syscap_profiler_add_this_thread(syscap_profiler *profiler);
void syscap_profiler_free(syscap_profiler *profiler);

/* Passes a signal to the profiler, and returns whether the signal was meant for it. Call this from a
 * handler with SA_SIGINFO, with the handler's second and third arguments. It preserves errno. */
bool syscap_chain_signal(const void *info, const void *context);

/* Keeps the calling thread out of the profiler's samples until it resumes. Pauses nest. */
void syscap_pause(void);
void syscap_resume(void);

/* A stack frame of an interpreted function, which appears in the profiler's samples. The function's
 * name is truncated to 400 bytes and the file's to 600. The file may be NULL, and the line may be 0. */
typedef struct syscap_label {
    const char *function, *file;
    uint32_t line;
} syscap_label;

/* Pushes and pops a label on the calling thread. Nothing is copied: the label and its strings are read
 * at each sample, so they must last until the pop, and only the line may change meanwhile. Among
 * native frames, a label appears as a callee of the function that pushed it. A thread keeps its
 * outermost 1,024 labels, and only counts deeper ones. Do not push a label in a signal handler. */
void syscap_label_push(const syscap_label *label);
void syscap_label_pop(void);

/* With longjmp, save the depth, and pop to that depth before the jump invalidates the labels. */
uint32_t syscap_label_depth(void);
void syscap_label_pop_to(uint32_t depth);

/* Inline versions of push and pop. Names that end in an underscore are private to this header. */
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

/* These macros prevent tail calls, which would leave the calling function out of the stack. */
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

/* The printf helpers format nothing unless the process is being recorded. */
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
