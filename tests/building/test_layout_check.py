"""tools/check_layout.py finds each kind of fault."""

import runpy
from pathlib import Path, PurePosixPath

import pytest

faults_of = runpy.run_path(str(Path(__file__).resolve().parents[2] / "tools/check_layout.py"))["faults_of"]


@pytest.mark.parametrize(
    ("tree", "fault"),
    [
        ({"a/x.h": ["b/x.h"], "b/x.h": [], "tools/x.h": ["a/x.h"]}, None),
        ({f"a/{number}.h": [] for number in range(26)}, "a has 26 files"),
        ({"a/x.h": ["b/x.h"], "b/x.h": ["c/x.h"], "c/x.h": [], "c/y.h": ["a/x.h"]}, "c/y.h includes a/x.h"),
        ({"a/x.h": ["tools/x.h"], "tools/x.h": []}, "nothing may depend on tools/"),
    ],
)
def test_faults(tree, fault):
    found = list(faults_of({PurePosixPath(name): list(map(PurePosixPath, tree[name])) for name in tree}))
    assert found == [] if fault is None else len(found) == 1 and fault in found[0]
