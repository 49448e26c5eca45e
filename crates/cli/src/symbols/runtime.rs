//! The runtimes that can list the code that they generate, and what makes them do so.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Java,
    Python,
}

pub const NODE_FLAGS: [&str; 2] = ["--perf-basic-prof", "--interpreted-frames-native-stack"];

impl Runtime {
    /// By the name of a program's file.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') {
            "node" | "nodejs" => Some(Self::Node),
            "java" => Some(Self::Java),
            "python" => Some(Self::Python),
            _ => None,
        }
    }

    /// What one that syscap did not launch needs, to have its functions named.
    pub fn advice(self) -> String {
        match self {
            Self::Node => format!("node names its functions only if it is started with {}", NODE_FLAGS.join(" ")),
            Self::Java => "java names its methods after `jcmd PID Compiler.perfmap`, and needs -XX:+PreserveFramePointer for whole stacks".into(),
            Self::Python => "python names its functions only from version 3.12 on, if it is started with -X perf".into(),
        }
    }
}
