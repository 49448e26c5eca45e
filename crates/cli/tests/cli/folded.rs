//! Sums and assertions over the folded stacks of a profile.

/// Stacks and their values, sorted by stack. A stack has a `;` at each end, as in `;app;main;`.
#[derive(Debug, PartialEq)]
pub struct Folded(pub Vec<(String, f64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let parse_line = |line: &str| {
            let (stack, value) = line.rsplit_once(' ').unwrap();
            (format!(";{stack};"), value.parse().unwrap())
        };
        let mut lines: Vec<(String, f64)> = text.lines().map(parse_line).collect();
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        Self(lines)
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    /// The total without the CPU time that the kernel counted but no sample covers.
    pub fn sampled(&self) -> f64 {
        self.total() - self.under("[not sampled]")
    }

    /// The sum of the stacks that have these consecutive frames, as in `main;a;b`.
    pub fn under(&self, frames: &str) -> f64 {
        self.containing(&format!(";{frames};"))
    }

    /// The sum of the stacks that contain `text` anywhere, even inside a name.
    pub fn containing(&self, text: &str) -> f64 {
        self.0.iter().filter(|(stack, _)| stack.contains(text)).map(|(_, value)| value).sum()
    }

    /// The share of the sampled total whose stacks are not truncated.
    pub fn complete_share(&self) -> f64 {
        1.0 - self.under("[truncated]") / self.sampled()
    }

    /// Asserts that more than 90% of the profile is under `frames`.
    #[track_caller]
    pub fn assert_mostly(&self, frames: &str) {
        assert!(self.under(frames) > 0.9 * self.total(), "too little under {frames} in {self:#?}");
    }
}
