#!/usr/bin/env python3
"""Prints syscap's stable interface. CI compares it with .ci/surface.txt, where lines may only be added."""

import html
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

os.chdir(Path(__file__).parent.parent)
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", "target"))
SYSCAP = BUILT / "debug/syscap"
# These variables only build and configure the libraries that the recorder embeds.
PRIVATE_PREFIXES = ("SYSCAP_PRELOADED", "SYSCAP_AGENT_", "SYSCAP_HEAP_", "SYSCAP_LAUNCHER_",
                    "SYSCAP_NO_SCRIPT_FRAMES", "SYSCAP_SECCOMP_FILTERS")


def run(*command):
    return subprocess.check_output(command, text=True)


def rust():
    run("cargo", "doc", "-q", "--locked", "--workspace", "--all-features", "--no-deps")
    for crate in ["syscap", "syscap_format"]:
        folder = BUILT / "doc" / crate
        for page in re.findall(r'<li><a href="([^"#]+)"', (folder / "all.html").read_text()):
            text = (folder / page).read_text().split('id="blanket-implementations"')[0]
            text = re.sub(r'(?s)<h2 id="deref-methods.*?(?=<h2)', "", text)
            own = text.split('id="trait-implementations"')[0].split('id="synthetic-implementations"')[0]
            parts = re.findall(r'(?s)item-decl">(.*?)</pre>', own) + re.findall(r'(?s)<h4 class="code-header">(.*?)</h4>', own)
            for part in parts + re.findall(r'(?s)<h3 class="code-header">(.*?)</h3>', text):
                part = re.sub(r"(?s)<summary.*?</summary>|<[^>]*>", "", part.replace("<div", " <div"))
                part = " ".join(html.unescape(part).split())
                # Variants and fields have lines of their own, so that adding one changes no existing line.
                if found := re.match(r"(#\[non_exhaustive\]pub (?:enum|struct) [^{(]+) \{(.*)\}$", part):
                    part = found[1]
                    for member in re.findall(r"pub \w+: [^,]+|\w+ \{[^}]*\}", found[2]):
                        yield f"{crate}::{page.split('.')[1]}: {member}"
                # The compiler's version decides which of these traits rustdoc lists.
                if not re.search(r"Freeze|Unpin|UnwindSafe|Structural|impl.* !", part):
                    yield f"{crate}::{page.split('.')[1]}: {part}"


def c():
    header = run("gcc", "-w", "-fpreprocessed", "-dD", "-E", "-P", "crates/capi/include/syscap.h")
    yield from re.findall(r"(?m)^#define (SYSCAP_\w+ \d+)$", header)
    yield from (f"macro {name}" for name in re.findall(r"(?m)^#define (SYSCAP_\w*[A-Z])\(", header))
    yield from re.findall(r"SYSCAP_\w+ = \d+", header)
    declarations = re.findall(r"(?m)^typedef[^{;]*\{[^}]*\}.*;|^\w[^;{#]*\([^;{#]*\)(?=[^{;]*[;{])", header)
    # Names that end in an underscore are private to the header.
    yield from (" ".join(it.split()) for it in declarations if not re.search(r"syscap_\w+_\(", it))
    symbols = run("nm", "-D", "--defined-only", BUILT / "debug/libsyscap_capi.so")
    yield from (f"symbol {line.split()[-1]}" for line in symbols.splitlines())


def flags():
    yield run(SYSCAP, "--version").split()[0] + " --version"
    # Completions leave out flags that have lost their purpose. This command fails unless the flag is accepted.
    run(SYSCAP, "record", "--no-watchpoints", "--help")
    yield "record --no-watchpoints"
    yield from (f"cargo syscap {flag}" for flag in re.findall(r"--[a-z-]+", run(f"{SYSCAP.parent}/cargo-syscap", "--help")))
    for line in re.split(r"\n(?=complete )", run(SYSCAP, "completions", "fish")):
        if found := re.match(r'complete -c syscap -n "\w+ (\w+)"(?: (-s \w))? -l ([\w-]+)', line):
            command, short, long = found.groups()
            yield f"{command} --{long}" + (f" -{short[-1]}" if short else "")
            yield from (f"{command} --{long} {value}" for value in re.findall(r'(?m)(?:-a "|^)([\w-]+)\\t', line))
        elif found := re.search(r'needs_command" -f -a "(\w+)"', line):
            yield found[1]


def variables():
    for source in Path("crates").glob("*/src/**/*.rs"):
        names = re.findall(r'"((?:SYSCAP|SYSPROF|DEBUGINFOD)_[A-Z_]+)"', source.read_text())
        yield from (name for name in names if not name.startswith(PRIVATE_PREFIXES))


def keys(path, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", None if key in ("files", "labels") else inner)
    elif isinstance(value, list):
        for inner in value:
            yield from keys(f"{path}[]", inner)


def json_keys():
    yield from keys_for_capture("first-release", "main")
    yield from keys_for_capture("second-release", "run (a.c)")


def keys_for_capture(name, function):
    text = Path(f"crates/cli/tests/fixtures/{name}.hex").read_text()
    with tempfile.NamedTemporaryFile() as capture:
        capture.write(bytes.fromhex(re.sub("#.*", "", text)))
        capture.flush()
        views = [it.split()[-1] for it in flags() if it.startswith("report --view ")]
        questions = [["report", "--view", view] for view in views]
        if name == "first-release":
            questions.append(["report", "--metric", "peak"])
        for question in questions + [["info"], ["diff", capture.name], ["annotate", function]]:
            yield from keys(question[0] + " ", json.loads(run(SYSCAP, *question, capture.name, "--json")))
        for frame in map(json.loads, run(SYSCAP, "dump", capture.name).splitlines()):
            yield from keys(f"dump {frame['type']} ", frame)


def main():
    run("cargo", "build", "-q", "--locked", "--workspace", "--all-features", "--all-targets")
    for title, lines in [("Rust", rust), ("C", c), ("Flag", flags), ("Variable", variables), ("JSON", json_keys)]:
        print(*(f"{title}: {line}" for line in sorted(set(lines()))), sep="\n")


main()
