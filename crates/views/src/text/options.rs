//! The settings of a text report.

use syscap_profile::{GroupBy, Metric};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum View {
    /// Functions by self and total time
    Functions,
    /// The call tree, from each program down
    Tree,
    /// The callers of the hottest functions, or of those that match --focus
    Callers,
    /// Source lines by self and total time
    Lines,
    /// The tree of processes, with their wall and CPU time
    Processes,
    /// Where each thread waits, and why
    Waits,
    /// Blocked time and kernel CPU time, by system call, file and caller
    Syscalls,
    /// Each contended lock, with its waiters and what its holder did meanwhile
    Locks,
    /// The processes and threads that set the elapsed time
    CriticalPath,
    /// The count and the durations of each kind of mark
    Marks,
    /// The longest single marks, each split into CPU time and waits
    Slowest,
    /// Log messages, in time order
    Logs,
    /// The range of each counter
    Counters,
}

impl View {
    pub fn default_for(metric: Metric) -> Self {
        if metric == Metric::Wait { Self::Waits } else { Self::Functions }
    }

    /// Whether the view has nothing to show without waits.
    pub fn needs_waits(self) -> bool {
        matches!(self, Self::Waits | Self::Locks | Self::CriticalPath)
    }

    pub(super) fn shows_stacks(self) -> bool {
        matches!(self, Self::Functions | Self::Tree | Self::Callers | Self::Lines | Self::Waits)
    }

    /// Whether the view shows the selection's metric, as opposed to marks, logs or counters.
    pub(super) fn shows_metric(self) -> bool {
        self.shows_stacks()
            || matches!(self, Self::Processes | Self::Syscalls | Self::Locks | Self::CriticalPath)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Sort {
    /// By time in the function itself
    #[strum(to_string = "self")]
    SelfValue,
    /// By time in the function and all that it calls
    Total,
}

pub struct Options {
    pub view: View,
    pub sort: Sort,
    /// The maximum number of rows, or of top-level entries in a tree. `None` selects a default for
    /// the view and the output.
    pub limit: Option<usize>,
    /// Rows with a smaller percentage of the total are omitted. `None` selects a default for the
    /// view and the output.
    pub min_percent: Option<f64>,
    /// How the marks view divides each kind of mark.
    pub group_by: Option<GroupBy>,
}
