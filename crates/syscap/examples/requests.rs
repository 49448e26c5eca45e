//! Two requests take turns, as they do on an async executor, and move from thread to thread. Each
//! becomes one mark.
//!
//! ```sh
//! cargo build --example requests --features tracing
//! syscap record --waits -- target/debug/examples/requests
//! syscap report --view slowest
//! ```

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use tracing::info_span;

#[inline(always)]
fn spin(millis: u64) -> u64 {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(millis) {
        for turn in 0..10_000 {
            black_box(turn);
        }
    }
    millis
}

#[inline(never)]
fn render_report() -> u64 {
    spin(60)
}

#[inline(never)]
fn run_query() -> u64 {
    spin(20)
}

fn main() {
    syscap::init_tracing().unwrap();
    let report = info_span!("request", path = "/report");
    let query = info_span!("request", path = "/query");
    for _ in 0..4 {
        thread::scope(|scope| {
            scope.spawn(|| report.in_scope(render_report) + query.in_scope(run_query));
        });
    }
}
