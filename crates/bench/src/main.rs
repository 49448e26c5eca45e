//! Measures syscap beside its peers, and prints the tables of `docs/performance.md`.

mod figures;
mod format;
mod gate;
mod heap;
mod inside;
mod lab;
mod marks;
mod sampling;
mod scale;
mod viewer;
mod waits;

use anyhow::{Result, ensure};
use lab::Lab;

type Section = fn(&Lab) -> Result<()>;

const SECTIONS: &[(&str, Section)] = &[
    ("slowdown", sampling::slowdown),
    ("cost", sampling::cost),
    ("steady", sampling::steady),
    ("inline", sampling::inline),
    ("threads", scale::threads),
    ("processes", scale::processes),
    ("samples", scale::samples),
    ("edges", sampling::edges),
    ("signals", sampling::signals),
    ("inside", inside::cost),
    ("waits", waits::cost),
    ("heap", heap::cost),
    ("heap-sampled", heap::sampled),
    ("heap-size", heap::size),
    ("viewer", viewer::speed),
    ("format", format::speed),
    ("marks", marks::cost),
    ("flood", marks::flood),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let first = arguments.split_first().map(|(first, rest)| (&**first, rest));
    if let Some((gate::SUBCOMMAND, rest)) = first {
        return gate::run(rest);
    }
    if let Some((marks::SUBCOMMAND, rest)) = first {
        return marks::run(rest);
    }
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    for asked in &arguments {
        ensure!(
            names.contains(&&**asked),
            "there is no section {asked}; there are {}",
            names.join(", ")
        );
    }
    let lab = Lab::new()?;
    println!("{}", lab.machine()?);
    for (name, section) in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|asked| asked == name) {
            println!("\n## {name}\n");
            section(&lab)?;
        }
    }
    Ok(())
}
