//! Questions about a profile, answered from its folded stacks.

#[derive(Debug, PartialEq)]
pub struct Folded(pub Vec<(String, f64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (stack, value) = line.rsplit_once(' ').unwrap();
            (format!(";{stack};"), value.parse().unwrap())
        };
        let mut lines: Vec<(String, f64)> = text.lines().map(line).collect();
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        Self(lines)
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    /// The value of the stacks that have these frames in a row, as in `main;a;b`.
    pub fn under(&self, frames: &str) -> f64 {
        self.containing(&format!(";{frames};"))
    }

    pub fn containing(&self, text: &str) -> f64 {
        self.0.iter().filter(|(stack, _)| stack.contains(text)).map(|(_, value)| value).sum()
    }

    pub fn whole_share(&self) -> f64 {
        1.0 - self.under("[truncated]") / self.total()
    }

    /// Asserts that nearly all of the profile is under `frames`.
    #[track_caller]
    pub fn assert_mostly(&self, frames: &str) {
        assert!(self.under(frames) > 0.9 * self.total(), "too little under {frames} in {self:#?}");
    }
}
