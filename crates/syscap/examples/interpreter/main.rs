//! A small interpreter that profiles its scripts. Only `call` in `run.rs`, and this file, know of syscap.
//!
//! ```sh
//! cargo run --release --example interpreter -- --profile-output calc.syscap \
//!     crates/syscap/examples/interpreter/shares.calc
//! syscap report calc.syscap --view tree
//! ```
//!
//! `--native` puts the interpreter's own frames between the script's.

mod parse;
mod run;

use std::error::Error;
use std::process::ExitCode;

use syscap::{Profiler, Stacks};

const USAGE: &str = "usage: interpreter [--profile-output FILE] [--native] SCRIPT";

fn interpret() -> Result<i64, Box<dyn Error>> {
    let (mut output, mut stacks, mut script) = (None, Stacks::Labels, None);
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match &*argument {
            "--profile-output" => output = Some(arguments.next().ok_or(USAGE)?),
            "--native" => stacks = Stacks::Mixed,
            _ => script = Some(argument),
        }
    }
    let path = std::path::absolute(script.ok_or(USAGE)?)?;
    let file = path.to_string_lossy();
    let source = std::fs::read_to_string(&path).map_err(|error| format!("{file}: {error}"))?;
    let functions = parse::script(&source).map_err(|error| format!("{file}: {error}"))?;

    let profiler =
        output.map(|path| Profiler::builder().path(path).stacks(stacks).build()).transpose()?;
    profiler.iter().try_for_each(Profiler::start)?;
    let result =
        run::Machine { file: &file, functions: &functions, depth: 0 }.call("main", Vec::new());
    profiler.iter().try_for_each(Profiler::stop)?;
    Ok(result?)
}

fn main() -> ExitCode {
    match interpret() {
        Ok(result) => println!("{result}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
