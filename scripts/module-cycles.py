#!/usr/bin/env python3
"""Fails if sibling modules of a crate depend on each other in a cycle. Cargo already forbids cycles between crates.

A module depends on its sibling if it, or any module inside it, names an item of that sibling. Items that a
parent module re-exports count for the module that defines them. Unit tests are left out.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ModulePath = tuple[str, ...]
USE = re.compile(r"(?m)^ *(?:pub\S* )?use ([^;]+);")


def expand(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::{d, e}}` into its separate paths."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield prefix.split(" as ")[0].removesuffix("::self")
        return
    depth, item = 0, ""
    for character in rest[: rest.rindex("}")] + ",":
        if character == "," and depth == 0:
            if item.strip():
                yield from expand(prefix + item.strip())
            item = ""
        else:
            depth += (character == "{") - (character == "}")
            item += character


def absolute(path: str, module: ModulePath) -> ModulePath:
    first, *rest = path.split("::")
    if first == "crate":
        return tuple(rest)
    if first == "super":
        return absolute("::".join(rest), module[:-1])
    return (*module, *rest) if first == "self" else (*module, first, *rest)


def find_cycles(source: Path) -> Iterator[str]:
    paths: dict[ModulePath, list[ModulePath]] = {}
    imports: dict[ModulePath, ModulePath] = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
        is_test = file.stem == "tests"
        code = "" if is_test else re.sub(r"//.*", "", re.split(r"(?m)^mod tests \{", file.read_text())[0])
        used = [absolute(it, module) for tree in USE.findall(code) for it in expand(tree)]
        imports |= {(*module, path[-1]): path for path in used if path}
        inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", code))
        paths[module] = used + [absolute(it, module) for it in inline]

    def definition(path: ModulePath) -> ModulePath:
        """The module that defines the item at `path`."""
        module = max((it for it in paths if path[: len(it)] == it), key=len)
        item = path[: len(module) + 1]
        return definition(imports[item]) if imports.get(item, item) != item and imports[item][:-1] in paths else module

    siblings: dict[ModulePath, set[ModulePath]] = {}
    for module, named in paths.items():
        for target in map(definition, named):
            depth = next((at for at, (ours, theirs) in enumerate(zip(module, target)) if ours != theirs), None)
            if depth is not None:
                siblings.setdefault(module[: depth + 1], set()).add(target[: depth + 1])
    while True:
        try:
            graphlib.TopologicalSorter(siblings).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            yield f"{source.parent.name}: " + " -> ".join("::".join(module) for module in cycle)
            siblings[cycle[0]].remove(cycle[1])


def main() -> None:
    sources = sorted(Path(__file__).parent.parent.glob("crates/*/src"))
    cycles = [cycle for source in sources for cycle in find_cycles(source)]
    if cycles:
        sys.exit("These modules depend on each other:\n" + "\n".join(cycles))


main()
