//! Recognizes the profile formats that syscap does not read, so that an error can name them.

use syscap_base::text::decode;

/// The first bytes of each format.
const SIGNATURES: [(&[u8], &str); 14] = [
    (b"FLR\0", "a Java Flight Recorder file (JFR)"),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", "a CPU profile of gperftools"),
    (b"heap profile:", "a heap profile of gperftools"),
    (b"heap_v2/", "a heap profile of jemalloc"),
    (b"gmon\x01\0\0\0", "a profile of gprof"),
    (b"# callgrind format", "a profile of callgrind"),
    (b"version: 1\ncreator: ", "a profile in callgrind's format"),
    (b"desc: I1 cache", "a profile of cachegrind"),
    (b"desc: (none)", "a profile of massif"),
    (b"desc: --", "a profile of massif"),
    (b"memray\0", "a recording of memray"),
    (b"Nettrace", "a .NET trace"),
    (b"JAVA PROFILE 1.0", "a Java heap dump"),
    (b"PERFFILE", "a perf.data file from before Linux 3.3"),
];

pub fn detect(start: &[u8]) -> Option<&'static str> {
    let by_signature = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature));
    by_signature.map(|&(_, name)| name).or_else(|| {
        let text = decode(start);
        let mut lines = text.lines();
        let first: Vec<_> = lines.next()?.split(' ').collect();
        match first[..] {
            ["v", _, _] if lines.next()?.starts_with(['x', 'X']) => {
                Some("a recording of heaptrack")
            }
            ["go", _, trace] if trace.starts_with("trace\0") => Some("an execution trace of Go"),
            ["events:", ..] => Some("a profile in callgrind's format"),
            _ => None,
        }
    })
}

pub fn refusal(name: &str) -> String {
    format!(
        "it is {name}, which syscap does not read; a converter to pprof or to folded stacks would serve"
    )
}
