"""Every function of the library has an entry in the reference, and a comparison with NumPy or PyTorch."""

import ast
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WRITER = runpy.run_path(str(ROOT / "tools/write_reference.py"))
ENTRIES = WRITER["entries"]()


def test_the_page_is_what_the_comments_give():
    assert WRITER["PAGE"].read_text() == WRITER["page"](), "run tools/write_reference.py"


def test_every_function_has_an_entry():
    defined = [
        name
        for path in WRITER["LIBRARY"].glob("*.tl")
        for name in re.findall(r"^(?:fn|module) ([a-zA-Z]\w*)", path.read_text(), re.MULTILINE)
    ]
    assert sorted(defined) == sorted(entry.name for entry in ENTRIES)
    assert [entry.title for entry in ENTRIES if not entry.text] == [], "write a ## comment above each"


def names_compared_in(path):
    """Those that the file's programs call, and those in the lists of names that `named` takes."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"(\w+)\(", node.value)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "named":
            yield from node.args[0].value.split()


def test_every_function_is_compared():
    compared = {
        name for path in ROOT.glob("tests/**/test_*_against_*.py") for name in names_compared_in(path)
    }
    assert [entry.title for entry in ENTRIES if entry.name not in compared] == []
