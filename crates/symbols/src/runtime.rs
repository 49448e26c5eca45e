//! The runtimes that can write a perf map of their JIT code, and the options that make them do so.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Java,
}

pub const NODE_FLAGS: [&str; 2] = ["--perf-basic-prof", "--interpreted-frames-native-stack"];

impl Runtime {
    /// Recognizes a runtime by the file name of its executable.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') {
            "node" | "nodejs" => Some(Self::Node),
            "java" => Some(Self::Java),
            _ => None,
        }
    }

    /// Tells the user how to get function names from a runtime that syscap did not launch.
    pub fn advice(self) -> String {
        match self {
            Self::Node => format!("node names its functions only if it is started with {}", NODE_FLAGS.join(" ")),
            Self::Java => "java names its methods after `jcmd PID Compiler.perfmap`, and needs -XX:+PreserveFramePointer for whole stacks".into(),
        }
    }
}
