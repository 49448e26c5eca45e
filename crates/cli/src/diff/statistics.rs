//! The difference of two means, with Welch's confidence interval.

use foldhash::HashMap;

/// An interval misses the true difference by chance once in a hundred comparisons.
pub const CONFIDENCE: f64 = 0.99;

#[derive(Clone, Copy, Default)]
pub struct Change {
    /// The means.
    pub before: f64,
    pub after: f64,
    /// How far the true difference may be from theirs. `None` if that is not known.
    pub margin: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    More,
    Less,
    Unclear,
}

impl Change {
    /// Each side has `runs` values, of which zeros may be left out. None is known better than to `step`.
    pub fn of(
        sides: [&[f64]; 2],
        runs: [usize; 2],
        step: f64,
        quantiles: Option<&mut Quantiles>,
    ) -> Self {
        let [(before, first), (after, second)] = [0, 1].map(|side| {
            let (values, runs) = (sides[side], runs[side] as f64);
            let mean = values.iter().sum::<f64>() / runs;
            let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
                + (runs - values.len() as f64) * mean * mean;
            (mean, (squares / (runs - 1.0)).max(step * step) / runs)
        });
        let margin = quantiles.filter(|_| runs.iter().all(|&runs| runs > 1)).map(|quantiles| {
            let freedom = (first + second).powi(2)
                / (first * first / (runs[0] - 1) as f64 + second * second / (runs[1] - 1) as f64);
            quantiles.of_t((freedom + 1e-9) as u32) * (first + second).sqrt()
        });
        Self { before, after, margin }
    }

    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.margin.map(|margin| match self.difference() {
            difference if difference > margin => Verdict::More,
            difference if difference < -margin => Verdict::Less,
            _ => Verdict::Unclear,
        })
    }
}

/// Of Student's t, for one confidence.
pub struct Quantiles {
    confidence: f64,
    known: HashMap<u32, f64>,
}

impl Quantiles {
    /// So that all of so many intervals hold together with [`CONFIDENCE`].
    pub fn among(intervals: usize) -> Self {
        Self {
            confidence: 1.0 - (1.0 - CONFIDENCE) / intervals.max(1) as f64,
            known: HashMap::default(),
        }
    }

    /// With `t = sqrt(freedom) tan(angle)`, the density of the angle is `cos(angle)^(freedom - 1)`.
    fn of_t(&mut self, freedom: u32) -> f64 {
        const STEPS: u32 = 100_000;
        let freedom = freedom.clamp(1, 1000);
        *self.known.entry(freedom).or_insert_with(|| {
            let angle = |step: u32| {
                (f64::from(step) + 0.5) / f64::from(STEPS) * std::f64::consts::FRAC_PI_2
            };
            let density = |step| angle(step).cos().powi(freedom as i32 - 1);
            let mut left = self.confidence * (0..STEPS).map(density).sum::<f64>();
            let last = (0..STEPS).find(|&step| {
                left -= density(step);
                left <= 0.0
            });
            f64::from(freedom).sqrt() * angle(last.unwrap_or(STEPS - 1)).tan()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_those_of_the_tables() {
        for (freedom, expected) in [(1, 63.657), (4, 4.604), (8, 3.355), (30, 2.750)] {
            assert!(
                (Quantiles::among(1).of_t(freedom) / expected - 1.0).abs() < 0.002,
                "{freedom}"
            );
        }
    }

    #[test]
    fn noise_hides_a_change_that_steady_runs_show() {
        let verdict = |after: &[f64]| {
            Change::of([&[100.0, 101.0, 99.0], after], [3, 3], 0.0, Some(&mut Quantiles::among(1)))
                .verdict()
        };
        assert!(verdict(&[120.0, 121.0, 119.0]) == Some(Verdict::More));
        assert!(verdict(&[90.0, 120.0, 150.0]) == Some(Verdict::Unclear));
        assert!(verdict(&[]) == Some(Verdict::Less));
    }
}
