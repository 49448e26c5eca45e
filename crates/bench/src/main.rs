//! Benchmarks syscap against other profilers, and prints the tables of `docs/performance.md`.

mod deep_stacks;
mod figures;
mod format;
mod heap;
mod marks;
mod paired;
mod reading;
mod sampling;
mod scale;
mod scripts;
mod self_profiler;
mod top;
mod viewer;
mod waits;
mod work_dir;

use anyhow::{Result, ensure};
use work_dir::WorkDir;

type Section = fn(&WorkDir) -> Result<()>;

const SECTIONS: &[(&str, Section)] = &[
    ("slowdown", sampling::slowdown),
    ("deep", deep_stacks::accuracy),
    ("cost", sampling::cost),
    ("short-script", sampling::short_script),
    ("steady", sampling::steady),
    ("inline", sampling::inline),
    ("threads", scale::threads),
    ("thread-creation", scale::thread_creation),
    ("processes", scale::processes),
    ("samples", scale::samples),
    ("edges", sampling::edges),
    ("signals", sampling::signals),
    ("scripts", scripts::cost),
    ("inside", self_profiler::cost),
    ("waits", waits::cost),
    ("heap", heap::cost),
    ("heap-branching", heap::branching),
    ("heap-sampled", heap::sampled),
    ("heap-size", heap::size),
    ("viewer", viewer::speed),
    ("reading", reading::speed),
    ("top", top::cost),
    ("format", format::speed),
    ("marks", marks::cost),
    ("flood", marks::flood),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let first = arguments.split_first().map(|(first, rest)| (&**first, rest));
    if let Some((paired::SUBCOMMAND, rest)) = first {
        return paired::run(rest);
    }
    if let Some((marks::SUBCOMMAND, rest)) = first {
        return marks::run(rest);
    }
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    for requested in &arguments {
        ensure!(
            names.contains(&&**requested),
            "there is no section {requested}; there are {}",
            names.join(", ")
        );
    }
    let dir = WorkDir::new()?;
    println!("{}", dir.machine()?);
    for (name, section) in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|requested| requested == name) {
            println!("\n## {name}\n");
            section(&dir)?;
        }
    }
    Ok(())
}
