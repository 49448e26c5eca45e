//! Draws 30 frames, of which every tenth is slow. To see why:
//!
//! ```sh
//! syscap record -- target/debug/examples/frames
//! syscap report --view marks
//! syscap report --during frame --slower-than 40ms
//! ```

use std::hint::black_box;
use std::time::{Duration, Instant};

use syscap::{Counter, Level};

static QUEUE: Counter<i64> = Counter::new("app", "queue", "frames still to draw");

#[inline(always)]
fn work(milliseconds: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(milliseconds) {
        for step in 0..10_000 {
            black_box(step);
        }
    }
}

#[inline(never)]
fn paint() {
    work(5);
}

#[inline(never)]
fn reload_fonts() {
    work(80);
}

fn main() {
    for number in 1..=30 {
        let _frame = syscap::scope!("ui", "frame", "number {number}");
        QUEUE.set(30 - number);
        paint();
        if number % 10 == 0 {
            syscap::log!(Level::Warning, "fonts", "the cache was cold in frame {number}");
            reload_fonts();
        }
    }
}
