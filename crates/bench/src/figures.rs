//! Repeats measurements, and prints them as Markdown tables.

use anyhow::Result;

const REPEATS: usize = 5;

/// The values of one quantity over all repeats, sorted.
pub struct Figure(Vec<f64>);

/// Runs `measure` several times, and gathers each quantity that it returns.
pub fn repeat<const N: usize>(measure: impl FnMut() -> Result<[f64; N]>) -> Result<[Figure; N]> {
    repeat_times(REPEATS, measure)
}

/// Like [`repeat`], for a quantity whose worst case matters, or whose runs are short and noisy.
pub fn repeat_times<const N: usize>(
    times: usize,
    mut measure: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Figure; N]> {
    let runs = (0..times).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|quantity| {
        let mut values: Vec<f64> = runs.iter().map(|run| run[quantity]).collect();
        values.sort_by(f64::total_cmp);
        Figure(values)
    }))
}

impl Figure {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// The median, then the lowest and highest value.
    pub fn with_range(&self, decimals: usize) -> String {
        let (median, lowest, highest) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        format!("{median:.decimals$} ({lowest:.decimals$} to {highest:.decimals$})")
    }
}

pub fn header(titles: &[&str]) {
    println!("| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

pub fn row(title: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {title} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
