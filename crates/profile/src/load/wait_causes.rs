//! Tells what a wait on a futex is for, by the functions that lead to it.

use syscap_base::interpreters::Language;
use syscap_capture::waits::Cause;

use crate::model::Function;

const MAX_DEPTH: usize = 20;

/// Parts of the names of native functions. The first row with a match decides, since locks and sleeps are
/// often built from condition variables, and a condition variable takes a mutex again when it wakes.
const NATIVE_RULES: [(Cause, &[&str]); 4] = [
    (
        Cause::Lock,
        &[
            "lll_lock_wait",
            "pthread_mutex_",
            "pthread_rwlock_",
            "lock_contended",
            "read_contended",
            "write_contended",
            "lock_slow",
            "lock_shared_slow",
            "lock_exclusive_slow",
            "Mutex::Lock",
            "SpinLock::SlowLock",
            "runtime.lock2",
            "ObjectMonitor::enter",
            "take_gil",
            "rb_mutex_lock",
        ],
    ),
    (
        Cause::Sleep,
        &["JVM_Sleep", "JavaThread::sleep", "rb_f_sleep", "rb_thread_wait_for", "rb_thread_sleep"],
    ),
    (
        Cause::Parked,
        &[
            "pthread_cond_",
            "Condvar::",
            "::park",
            "runtime.notesleep",
            "runtime.notetsleep",
            "_queue_SimpleQueue_get",
        ],
    ),
    (
        Cause::Lock,
        &["PyThread_acquire_lock", "PyMutex_Lock", "_PyMutex_LockTimed", "lock_PyThread_acquire"],
    ),
];

/// `functions` is a stack, leaf first. Returns `None` if its names say nothing.
pub fn of_futex<'a>(functions: impl Iterator<Item = &'a Function>) -> Option<Cause> {
    let functions: Vec<_> = functions.take(MAX_DEPTH).collect();
    let script_depth = functions.iter().position(|function| function.is_script);
    let native = &functions[..script_depth.unwrap_or(functions.len())];

    // Python uses a condition variable only for its global lock, whose functions often have no symbols.
    let is_gil = native.windows(2).any(|pair| {
        pair[0].name.contains("pthread_cond_timedwait")
            && Language::of_module(&pair[1].library) == Some(Language::Python)
    });
    if is_gil {
        return Some(Cause::Lock);
    }
    let matches = |parts: &[&str]| {
        native.iter().any(|function| parts.iter().any(|part| function.name.contains(part)))
    };
    let by_native =
        || NATIVE_RULES.iter().find(|(_, parts)| matches(parts)).map(|&(cause, _)| cause);
    script_depth.and_then(|depth| of_python_library(functions[depth])).or_else(by_native)
}

/// Python's standard library builds all kinds of waiting from plain locks.
fn of_python_library(function: &Function) -> Option<Cause> {
    let file = function.script_file.as_deref()?;
    match function.name.rsplit('.').next()? {
        "join" | "_wait_for_tstate_lock" | "_shutdown" if file.ends_with("/threading.py") => {
            Some(Cause::Child)
        }
        "wait" if file.ends_with("/threading.py") => Some(Cause::Parked),
        "_worker" if file.ends_with("/futures/thread.py") => Some(Cause::Parked),
        _ => None,
    }
}
