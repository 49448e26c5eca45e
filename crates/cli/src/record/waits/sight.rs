//! Looks at a thread from outside. It is true only if the thread did not run meanwhile, which the
//! caller has to find out.

use std::fs;
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use syscap_format::{Pid, Stamp, Tid};

use super::cause;
use super::stack::Stacks;
use crate::capture::waits::{Cause, Stack};
use crate::record::{Recording, now};

pub enum Sight {
    Gone,
    /// On a CPU, or waiting for one.
    Runnable,
    Blocked(Blocked),
}

#[derive(Clone)]
pub struct Blocked {
    pub cause: Cause,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Default)]
pub struct Looker {
    pub stacks: Stacks,
    /// Set once the kernel has refused its own stacks.
    is_unprivileged: bool,
}

impl Looker {
    pub fn look(&mut self, pid: Pid, tid: Tid, recording: &mut Recording) -> Result<Sight> {
        let task = format!("/proc/{pid}/task/{tid}");
        let line = match fs::read_to_string(format!("{task}/syscall")) {
            Ok(line) => line,
            Err(error) => return Self::without_call(&task, error.kind(), recording),
        };
        // Its number, or -1, then six arguments if it has one, the stack pointer and the address.
        let mut words = line.split_whitespace();
        let Some(call) = words.next().and_then(|call| call.parse().ok()) else {
            return Ok(Sight::Runnable);
        };
        let numbers: Vec<u64> = words
            .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
            .collect();
        let (arguments, &[sp, pc]) = numbers.split_last_chunk().unwrap_or((&[], &[0, 0]));
        if pc == 0 && matches!(cause::state(&task), None | Some(b'Z' | b'X')) {
            return Ok(Sight::Gone);
        }
        let arguments = arguments.try_into().unwrap_or_default();
        let stamp = Stamp::new(now(), pid);
        let (mut user, is_cut) = if pc == 0 {
            (Vec::new(), false)
        } else {
            self.stacks.walk(&task, stamp, pc, sp, arguments, recording)?
        };
        recording.name_own_stack(stamp, tid, &mut user, false)?;
        let is_sibling = |other| fs::exists(format!("/proc/{pid}/task/{other}")).unwrap_or(false);
        let cause = cause::of_call(&task, call, arguments, is_sibling)
            .unwrap_or_else(|| cause::of_state(&task));
        let stack = Stack { user, is_cut, kernel: self.kernel_stack(&task) };
        Ok(Sight::Blocked(Blocked { cause, stack: Some(Arc::new(stack)) }))
    }

    fn without_call(task: &str, error: ErrorKind, recording: &mut Recording) -> Result<Sight> {
        Ok(match cause::state(task) {
            None | Some(b'Z' | b'X') => Sight::Gone,
            Some(b'R') => Sight::Runnable,
            Some(state) => {
                if error == ErrorKind::PermissionDenied {
                    recording.warn("some waits have no stack and no cause: that takes the right to debug the process, as its parent or root has".into())?;
                }
                Sight::Blocked(Blocked {
                    cause: if state == b'D' { Cause::Disk } else { Cause::Unknown },
                    stack: None,
                })
            }
        })
    }

    /// Its lines read `[<0>] function+0x1/0x2`.
    fn kernel_stack(&mut self, task: &str) -> Vec<Arc<str>> {
        if self.is_unprivileged {
            return Vec::new();
        }
        let lines = fs::read_to_string(format!("{task}/stack"));
        self.is_unprivileged =
            lines.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let name = |line: &str| Some(line.split_once(' ')?.1.split(['+', '.']).next()?.into());
        lines.unwrap_or_default().lines().filter_map(name).collect()
    }
}
