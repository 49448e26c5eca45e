//! The difference of two means, with Welch's confidence interval.

use std::f64::consts::FRAC_PI_2;

use foldhash::HashMap;

/// An interval misses the true difference by chance once in a hundred comparisons.
pub const CONFIDENCE: f64 = 0.99;

#[derive(Clone, Copy, Default)]
pub struct Change {
    /// The mean of the runs before.
    pub before: f64,
    /// The mean of the runs after.
    pub after: f64,
    /// How far the true difference may be from the measured one, or `None` if that is unknown.
    pub margin: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    More,
    Less,
    Unclear,
}

/// The mean of one side's runs.
struct Estimate {
    mean: f64,
    /// The variance of the mean, which is the square of its standard error.
    variance: f64,
    degrees_of_freedom: f64,
}

impl Estimate {
    fn new(values: &[f64], runs: usize, resolution: f64) -> Self {
        let runs = runs as f64;
        let mean = values.iter().sum::<f64>() / runs;
        let omitted_zeros = runs - values.len() as f64;
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
            + omitted_zeros * mean * mean;
        let degrees_of_freedom = runs - 1.0;
        let variance = (squares / degrees_of_freedom).max(resolution * resolution) / runs;
        Self { mean, variance, degrees_of_freedom }
    }
}

impl Change {
    /// Each side has as many values as `runs` says, but zeros may be omitted. No value is more exact
    /// than `resolution`. A margin needs a `distribution`, and several runs on both sides.
    pub(super) fn new(
        values: [&[f64]; 2],
        runs: [usize; 2],
        resolution: f64,
        distribution: Option<&mut StudentT>,
    ) -> Self {
        let before = Estimate::new(values[0], runs[0], resolution);
        let after = Estimate::new(values[1], runs[1], resolution);
        let has_several_runs = runs.iter().all(|&runs| runs > 1);
        let margin = distribution.filter(|_| has_several_runs).map(|distribution| {
            // This is the Welch-Satterthwaite equation.
            let variance = before.variance + after.variance;
            let term = |side: &Estimate| side.variance * side.variance / side.degrees_of_freedom;
            let degrees_of_freedom = variance.powi(2) / (term(&before) + term(&after));
            distribution.critical_value((degrees_of_freedom + 1e-9) as u32) * variance.sqrt()
        });
        Self { before: before.mean, after: after.mean, margin }
    }

    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// Whether the value has grown by more than `percent`, beyond its margin or else beyond `noise`.
    pub fn regresses(&self, percent: f64, noise: f64) -> bool {
        self.difference() - self.margin.unwrap_or(noise) > self.before * percent / 100.0
    }

    /// The lowest and the highest that the true difference may be. No value can fall below zero.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let margin = self.margin?;
        Some([(self.difference() - margin).max(-self.before), self.difference() + margin])
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let margin = self.margin?;
        Some(if self.difference() > margin {
            Verdict::More
        } else if self.difference() < -margin {
            Verdict::Less
        } else {
            Verdict::Unclear
        })
    }
}

/// The two-sided critical values of Student's t-distribution, for one level of confidence.
pub(super) struct StudentT {
    confidence: f64,
    /// The critical value for each number of degrees of freedom that has been asked for.
    cache: HashMap<u32, f64>,
}

impl StudentT {
    /// Applies the Bonferroni correction, so that `count` intervals all hold with [`CONFIDENCE`].
    pub(super) fn for_intervals(count: usize) -> Self {
        Self {
            confidence: 1.0 - (1.0 - CONFIDENCE) / count.max(1) as f64,
            cache: HashMap::default(),
        }
    }

    /// Integrates the density numerically. For `n` degrees of freedom and `t = sqrt(n) tan(angle)`,
    /// the density of the angle is proportional to `cos(angle)^(n - 1)`.
    fn critical_value(&mut self, degrees_of_freedom: u32) -> f64 {
        const STEPS: u32 = 100_000;
        let n = degrees_of_freedom.clamp(1, 1000);
        *self.cache.entry(n).or_insert_with(|| {
            let angle = |step: u32| (f64::from(step) + 0.5) / f64::from(STEPS) * FRAC_PI_2;
            let density = |step| angle(step).cos().powi(n as i32 - 1);
            let mut remaining = self.confidence * (0..STEPS).map(density).sum::<f64>();
            let last_step = (0..STEPS).find(|&step| {
                remaining -= density(step);
                remaining <= 0.0
            });
            f64::from(n).sqrt() * angle(last_step.unwrap_or(STEPS - 1)).tan()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_match_the_published_tables() {
        for (degrees_of_freedom, expected) in [(1, 63.657), (4, 4.604), (8, 3.355), (30, 2.750)] {
            let value = StudentT::for_intervals(1).critical_value(degrees_of_freedom);
            assert!((value / expected - 1.0).abs() < 0.002, "{degrees_of_freedom}");
        }
    }

    #[test]
    fn an_interval_never_falls_by_more_than_the_whole() {
        let distribution = &mut StudentT::for_intervals(1);
        let change = Change::new([&[90.0, 110.0], &[1.0, 1.0]], [2, 2], 0.0, Some(distribution));
        assert_eq!(change.interval().unwrap()[0], -100.0);
    }

    #[test]
    fn noise_hides_a_change_that_steady_runs_show() {
        let verdict = |after: &[f64]| {
            let mut distribution = StudentT::for_intervals(1);
            Change::new([&[100.0, 101.0, 99.0], after], [3, 3], 0.0, Some(&mut distribution))
                .verdict()
        };
        assert!(verdict(&[120.0, 121.0, 119.0]) == Some(Verdict::More));
        assert!(verdict(&[90.0, 120.0, 150.0]) == Some(Verdict::Unclear));
        assert!(verdict(&[]) == Some(Verdict::Less));
    }
}
