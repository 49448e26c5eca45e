#!/usr/bin/env python3
"""Prints the notices of all crates that are linked into syscap, and fails if a licence is not allowed."""

import json
import re
import subprocess
import sys
from pathlib import Path

ALLOWED = {
    "0BSD", "Apache-2.0", "Apache-2.0 WITH LLVM-exception", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0",
    "CC0-1.0", "ISC", "MIT", "MIT-0", "Unicode-3.0", "Unlicense", "Zlib",
}


def is_allowed(expression):
    """Evaluates an SPDX expression, starting with the innermost parentheses."""
    def flat(text):
        choices = re.split(" OR |/", text)
        return any(all(name.strip() in ALLOWED for name in choice.split(" AND ")) for choice in choices)

    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if flat(inner[1]) else "refused")
    return flat(expression)


def cargo(*arguments):
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=Path(__file__).parent, text=True)


def main():
    tree = cargo("tree", "--workspace", "--features", "syscap/log,syscap/tracing", "--edges", "normal", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--all-features", "--filter-platform", host))
    notices, refused = {}, []
    for crate in metadata["packages"]:
        if not crate["source"] or (crate["name"], "v" + crate["version"]) not in linked:
            continue
        title = f"{crate['name']} {crate['version']} ({crate['license']})"
        if not is_allowed(crate["license"] or ""):
            refused.append(title)
        files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
        files = [it for it in files if it.is_file() and re.match("(?i)licen[cs]e|notice|copyright", it.name)]
        texts = [it.read_text(errors="replace").strip() for it in files if it.suffix != ".rs"]
        for text in texts or [f"See {crate['repository']}"]:
            notices.setdefault(text, []).append(title)
    if refused:
        sys.exit("These licences are not allowed: " + ", ".join(refused))
    for text, titles in notices.items():
        print("=" * 80, *dict.fromkeys(titles), "", text, "", sep="\n")


main()
