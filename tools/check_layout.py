"""Checks the tree: no folder is crowded, no folders include each other, and nothing includes tools/."""

import graphlib
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

MOST_FILES = 25
SOURCES = {".c", ".cpp", ".h", ".hpp"}
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def faults_of(includes: Mapping[PurePosixPath, list[PurePosixPath]]) -> Iterator[str]:
    """`includes` has every file of the tree, with the files that it includes."""
    for folder, count in Counter(path.parent for path in includes).items():
        if count > MOST_FILES:
            yield f"{folder} has {count} files; split it into folders of at most {MOST_FILES}"
    uses: dict[PurePosixPath, dict[PurePosixPath, str]] = defaultdict(dict)
    for path, included in includes.items():
        for other in filter(includes.__contains__, included):
            if other.parts[0] == "tools" and path.parts[0] != "tools":
                yield f"{path} includes {other}, and nothing may depend on tools/"
            if other.parent != path.parent:
                uses[path.parent][other.parent] = f"{path} includes {other}"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        yield "folders include each other: " + "; ".join(
            uses[user][used] for used, user in zip(cycle, cycle[1:], strict=False)
        )


def included_by(path: Path) -> list[PurePosixPath]:
    return list(map(PurePosixPath, INCLUDE.findall(path.read_text()))) if path.suffix in SOURCES else []


def main() -> None:
    root = Path(__file__).resolve().parent.parent
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=root, text=True).split("\0")
    includes = {PurePosixPath(name): included_by(root / name) for name in names if (root / name).is_file()}
    sys.exit("\n".join(faults_of(includes)) or None)


if __name__ == "__main__":
    main()
