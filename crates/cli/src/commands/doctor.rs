//! `syscap doctor`

use std::io::{self, Write};

use anyhow::Result;

use super::to_stdout;
use crate::record::perf::{Access, Event, Plan, Refusal, Sampling, Unwind};
use crate::symbols::KernelSymbols;
use crate::text::bytes;

pub fn run() -> Result<()> {
    let system = rustix::system::uname();
    let (release, user) = (system.release().to_string_lossy(), rustix::process::geteuid().as_raw());
    to_stdout(|out| {
        writeln!(out, "Linux {release}, as user {user}\n")?;
        let access = match Access::probe() {
            Ok(access) => access,
            Err(refusal) => {
                answer(
                    out,
                    "Sample your programs",
                    Ok("with signals, if they are linked dynamically".into()),
                )?;
                return Ok(answer(out, "Perf events", Err(refusal))?);
            }
        };
        answer(out, "Sample your programs", Ok("with perf events".into()))?;
        answer(out, "Whole stacks", whole_stacks())?;
        answer(out, "Kernel stacks", access.kernel().map(|()| String::new()))?;
        answer(out, "Kernel names", kernel_names(&access))?;
        answer(out, "Whole system (-a)", access.whole_system().map(|()| String::new()))?;
        answer(
            out,
            "Hardware events",
            access.event(Event::Cycles).map(|()| "such as --event cycles".into()),
        )?;
        let rate = Access::highest_rate();
        Ok(answer(out, "Highest rate (-F)", Ok(format!("{rate} Hz")))?)
    })
}

fn answer(out: &mut dyn Write, question: &str, answer: Result<String, Refusal>) -> io::Result<()> {
    match answer {
        Ok(detail) => writeln!(out, "{}", format!("yes  {question:<22}{detail}").trim_end()),
        Err(Refusal { reason, remedy }) => {
            writeln!(out, "no   {question:<22}{reason}")?;
            remedy.iter().try_for_each(|remedy| writeln!(out, "{:27}to allow it: {remedy}", ""))
        }
    }
}

fn whole_stacks() -> Result<String, Refusal> {
    let event = Event::CpuClock;
    let plan = Plan::trial(Sampling {
        event,
        period: event.period_for(1000),
        unwind: Unwind::Auto,
        infers_callers: true,
    });
    let reason = match plan {
        Ok(plan) if plan.notes.is_empty() => {
            let (copy, ring) = (bytes(plan.stack_copy as u64), bytes(plan.ring_size as u64));
            return Ok(format!("from copies of {copy}, through a ring of {ring} on each CPU"));
        }
        Ok(plan) => plan.notes.join("; "),
        Err(error) => format!("{error:#}"),
    };
    let remedy =
        reason.contains("ulimit").then(|| "sudo sysctl kernel.perf_event_mlock_kb=16384".into());
    Err(Refusal { reason, remedy })
}

fn kernel_names(access: &Access) -> Result<String, Refusal> {
    if !KernelSymbols::local().is_empty() {
        return Ok(String::new());
    }
    access.kernel()?;
    let reason = "/proc/kallsyms hides its addresses".into();
    Err(Refusal { reason, remedy: Some("sudo sysctl kernel.kptr_restrict=0".into()) })
}
