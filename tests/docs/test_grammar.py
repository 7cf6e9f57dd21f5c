"""The editors' grammar colours what the lexer knows. Python's `re` reads its patterns as TextMate does."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATTERNS = json.loads((ROOT / "tools/editors/tl.tmLanguage.json").read_text())["patterns"]


def coloured(line):
    """As TextMate does it: the match that starts first wins, and then the pattern that is listed first."""
    at = 0
    while matches := [
        (found, rule) for rule in PATTERNS if (found := re.compile(rule["match"]).search(line, at))
    ]:
        found, rule = min(matches, key=lambda each: each[0].start())
        for group, scope in rule.get("captures", {"0": rule}).items():
            yield found[int(group)], scope["name"].split(".")[0]
        at = found.end()


def test_every_keyword_is_coloured():
    lexer = (ROOT / "compiler/frontends/tl/syntax/lexer.cpp").read_text()
    keywords = re.findall(r'"(\w+)"', re.search(r"kKeywords = \{(.*?)\}", lexer, re.DOTALL)[1])
    for word in [*keywords, "elif", "break", "continue"]:
        assert list(coloured(word)) in ([(word, "keyword")], [(word, "storage")])


def test_a_line_of_each_kind():
    assert list(coloured('fn f2(x: bf16[1_0]) { g(x, "#\\"", dim = .5e-3) } # if')) == [
        ("fn", "storage"),
        ("f2", "entity"),
        ("bf16", "support"),
        ("1_0", "constant"),
        ("g", "entity"),
        ('"#\\""', "string"),
        ("=", "keyword"),
        (".5e-3", "constant"),
        ("# if", "comment"),
    ]
