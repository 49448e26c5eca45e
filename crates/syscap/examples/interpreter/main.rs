//! A small interpreter that profiles its scripts. Only this file and `call` in `run.rs` use syscap.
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
    let mut output = None;
    let mut stacks = Stacks::Labels;
    let mut script = None;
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
    if let Some(profiler) = &profiler {
        profiler.start()?;
    }
    let result =
        run::Interpreter { file: &file, functions: &functions, depth: 0 }.call("main", Vec::new());
    if let Some(profiler) = &profiler {
        profiler.stop()?;
    }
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
