//! Measures syscap beside its peers, and prints the tables of `docs/performance.md`.

mod figures;
mod format;
mod gate;
mod lab;
mod sampling;

use anyhow::{Result, ensure};
use lab::Lab;

type Section = fn(&Lab) -> Result<()>;

const SECTIONS: &[(&str, Section)] = &[
    ("slowdown", sampling::slowdown),
    ("cost", sampling::cost),
    ("edges", sampling::edges),
    ("format", format::speed),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Some((gate::SUBCOMMAND, rest)) =
        arguments.split_first().map(|(first, rest)| (&**first, rest))
    {
        return gate::run(rest);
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
