"""Writes docs/reference.md from the `##` comments of the library's. A test fails if it is out of date."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LIBRARY = ROOT / "compiler/library"
PAGE = ROOT / "docs/reference.md"
# The sections of the functions that every program sees. Any that is not listed comes after these.
ORDER = [
    "New tensors",
    "Random draws",
    "Shapes",
    "Indices",
    "Element by element",
    "Trigonometry",
    "Operators as functions",
    "Reductions",
    "Products and diagonals",
    "Sorting and sampling",
    "Activations",
    "Layers",
    "Convolution",
    "Pooling",
    "Resampling",
    "Attention",
    "Losses",
    "Gradients",
    "Parameters and state",
    "Calling",
    "Compile time",
]
INTRODUCTION = """\
# Library reference

Names and defaults are NumPy's or PyTorch's, and an entry says where they differ. Gradients are PyTorch's too,
and can be differentiated again. A function that needs floats takes integers as f32. `x.f(a)` is another way
to write `f(x, a)`, and `dim` and `keepdim` are accepted for `axis` and `keepdims`.
[The language](language.md) gives the syntax and the rules for numbers.

`tools/write_reference.py` generates this page from the comments in [the library](../compiler/library).
"""
HEADING = re.compile(r"^# -{3,} (.+)$", re.MULTILINE)
DEFINITION = re.compile(
    r"^((?:##.*\n)*)(?:# .*\n)*(?:fn|module) ([a-zA-Z]\w*)(\(.*?\)) \{",
    re.MULTILINE,
)
METHOD = re.compile(r"^  fn (forward|step)(\([^{]*\)) \{", re.MULTILINE)


class Entry(NamedTuple):
    module: str
    section: str
    name: str
    parameters: str
    text: str
    # A module's `forward` or `step`.
    method: str

    @property
    def title(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name


def modules() -> list[str]:
    """The files that a program imports by name."""
    listing = re.search(r"kLibraryModules = \{(.*?)\}", (LIBRARY / "library.h").read_text(), re.DOTALL)
    return re.findall(r'"(\w+)"', listing[1] if listing else "")


def entries_of(path: Path) -> Iterator[Entry]:
    # A signature that runs over several lines becomes one.
    source = re.sub(r",\n {4,}", ", ", path.read_text())
    for found in DEFINITION.finditer(source):
        comment, name, parameters = found.groups()
        headings = HEADING.findall(source, 0, found.start())
        is_module = f"module {name}(" in found[0]
        method = METHOD.search(source, found.end(), source.find("\n}", found.end())) if is_module else None
        yield Entry(
            path.stem if path.stem in modules() else "",
            headings[-1] if headings else path.stem.replace("_", " ").capitalize(),
            name,
            parameters,
            " ".join(line.removeprefix("##").strip() for line in comment.splitlines()),
            method[1] + method[2] if method else "",
        )


def entries() -> list[Entry]:
    return [entry for path in sorted(LIBRARY.glob("*.tl")) for entry in entries_of(path)]


def filled(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        120,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def entry_text(entry: Entry) -> str:
    text = entry.text + (f" It has `{entry.method}`." if entry.method else "")
    return f"- **`{entry.title}`**`{entry.parameters}`<br>\n{filled(text, '  ')}\n"


def page() -> str:
    sections: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries():
        sections[entry.module, entry.section].append(entry)

    def position(key: tuple[str, str]) -> tuple[int, int]:
        module, section = key
        return ["", *modules()].index(module), ORDER.index(
            section
        ) if not module and section in ORDER else len(ORDER)

    contents, parts = [], []
    for module, section in sorted(sections, key=position):
        title = f"{module}: {section}" if module else section
        names = " ".join(entry.name for entry in sections[module, section])
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        contents.append(f"| [{title}](#{anchor}) | `{names}` |\n")
        needs = f"These need `import {module}`.\n\n" if module else ""
        parts.append(f"\n## {title}\n\n{needs}" + "".join(map(entry_text, sections[module, section])))
    return INTRODUCTION + "\n| Section | Functions |\n|---|---|\n" + "".join(contents + parts)


if __name__ == "__main__":
    PAGE.write_text(page())
