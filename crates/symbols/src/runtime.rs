//! The runtimes that can list their JIT code, and what a user does to make them.

use syscap_rt::launcher::without_version;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Deno,
    Bun,
    Java,
    Dotnet,
}

/// The options that make V8 list its code, in node and in Deno.
pub const V8_FLAGS: [&str; 2] = ["--perf-basic-prof", "--interpreted-frames-native-stack"];

impl Runtime {
    pub const ALL: [Self; 5] = [Self::Node, Self::Deno, Self::Bun, Self::Java, Self::Dotnet];

    /// Recognizes a runtime by the file name of its executable.
    pub fn named(name: &str) -> Option<Self> {
        match without_version(name.as_bytes()) {
            b"nodejs" => Some(Self::Node),
            name => Self::ALL.into_iter().find(|runtime| runtime.name().as_bytes() == name),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Deno => "deno",
            Self::Bun => "bun",
            Self::Java => "java",
            Self::Dotnet => "dotnet",
        }
    }

    /// Whether the runtime can be asked for its code while it runs.
    pub fn answers_requests(self) -> bool {
        matches!(self, Self::Java | Self::Dotnet)
    }

    /// Tells the user how to get function names without syscap's help.
    pub fn advice(self) -> String {
        let condition = match self {
            Self::Node => format!("it is started with {}", V8_FLAGS.join(" ")),
            Self::Deno => format!("it is started with --v8-flags={}", V8_FLAGS.join(",")),
            Self::Bun => "it is started with BUN_JSC_useJITDump=1 in its environment".into(),
            Self::Java => "it is JDK 16 or later, and you run `jcmd PID Compiler.perfmap` before \
                           the recording ends"
                .into(),
            Self::Dotnet => "it is started with DOTNET_PerfMapEnabled=3 in its environment".into(),
        };
        format!("{} names its functions only if {condition}", self.name())
    }

    /// Whether a recorder's warning already says why this runtime's functions have no names.
    pub fn is_explained_by(self, warning: &str) -> bool {
        warning.strip_prefix(self.name()).is_some_and(|rest| {
            [" names its ", " will not name "].iter().any(|start| rest.starts_with(start))
        })
    }
}
