//! `syscap doctor`, which checks the profiling features that this machine allows.

use std::io::{self, Write};

use anyhow::Result;
use syscap_base::text::bytes;
use syscap_record::sources::perf::{
    PerfAccess, PerfConfig, Refusal, SampledEvent, Sampling, Unwind,
};
use syscap_symbols::KernelSymbols;

use super::output::to_stdout;

pub fn run() -> Result<()> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let user = rustix::process::geteuid().as_raw();
    to_stdout(|out| {
        writeln!(out, "Linux {release}, as user {user}\n")?;
        let access = match PerfAccess::probe() {
            Ok(access) => access,
            Err(refusal) => {
                print_check(
                    out,
                    "Sample your programs",
                    Ok("with signals, if they are linked dynamically".into()),
                )?;
                return Ok(print_check(out, "Perf events", Err(refusal))?);
            }
        };
        print_check(out, "Sample your programs", Ok("with perf events".into()))?;
        print_check(out, "Complete stacks", check_complete_stacks())?;
        print_check(out, "Kernel stacks", access.check_kernel_samples().map(|()| String::new()))?;
        print_check(out, "Kernel symbols", check_kernel_symbols(&access))?;
        print_check(out, "Whole system (-a)", access.check_whole_system().map(|()| String::new()))?;
        print_check(
            out,
            "Hardware events",
            access.check_event(SampledEvent::Cycles).map(|()| "such as --event cycles".into()),
        )?;
        let rate = PerfAccess::max_rate();
        Ok(print_check(out, "Highest rate (-F)", Ok(format!("{rate} Hz")))?)
    })
}

/// Prints whether a feature is available, with its details or with the reason and the remedy.
fn print_check(
    out: &mut dyn Write,
    feature: &str,
    result: Result<String, Refusal>,
) -> io::Result<()> {
    match result {
        Ok(detail) => writeln!(out, "{}", format!("yes  {feature:<22}{detail}").trim_end()),
        Err(Refusal { reason, remedy }) => {
            writeln!(out, "no   {feature:<22}{reason}")?;
            if let Some(remedy) = remedy {
                writeln!(out, "{:27}to allow it: {remedy}", "")?;
            }
            Ok(())
        }
    }
}

fn check_complete_stacks() -> Result<String, Refusal> {
    let event = SampledEvent::CpuClock;
    let config = PerfConfig::probe(Sampling {
        event,
        period: event.period_for_rate(1000),
        unwind: Unwind::Auto,
        infers_callers: true,
        stop_period: None,
    });
    let reason = match config {
        Ok(config) if config.notes.is_empty() => {
            let copy = bytes(config.stack_copy_size as u64);
            let ring = bytes(config.ring_size as u64);
            return Ok(format!("{copy} of stack per sample, and a ring buffer of {ring} per CPU"));
        }
        Ok(config) => config.notes.join("; "),
        Err(error) => format!("{error:#}"),
    };
    let remedy =
        reason.contains("ulimit").then(|| "sudo sysctl kernel.perf_event_mlock_kb=16384".into());
    Err(Refusal { reason, remedy })
}

fn check_kernel_symbols(access: &PerfAccess) -> Result<String, Refusal> {
    if !KernelSymbols::local().is_empty() {
        return Ok(String::new());
    }
    access.check_kernel_samples()?;
    Err(PerfAccess::explain_hidden_kernel_symbols())
}
