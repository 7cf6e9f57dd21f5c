"""Runs the examples of the README and the manual as they are written, a page in a folder.

A block's first line gives its language. It may also name a file, which the examples of every page can read.
A block of `output` holds the end of what the block before it prints, apart from notes about the device.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import reader_files
import safetensors.numpy
import tapevm
from reader_files import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# These run the whole suite, and so this test.
SUITES = ("tools/test", "tests/run_shards")


class Example(NamedTuple):
    language: str
    file: str
    text: str


def examples_of(page):
    return [Example(*found) for found in BLOCK.findall(PAGES[page].read_text())]


def run(command, folder, place=None):
    variables = {
        "PATH": f"{ROOT}/build/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PREFIX": str(folder / "prefix"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_btl": "self,vader",
    }
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=place or folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def can_run(line):
    usable = [device.id.split(":")[0] for device in tapevm.devices() if not device.problem]
    if named := re.search(r"--device (\w+)", line):
        return named[1] in usable + os.environ.get("TAPE_REQUIRE_DEVICE", "").split(",")
    if ranks := re.match(r"mpirun -n (\d+) tape", line):
        return not 0 < usable.count("cuda") < int(ranks[1])
    return not any(suite in line for suite in SUITES)


def run_example(example, folder):
    """Gives what it prints."""
    name = example.file or f"example.{example.language}"
    (folder / name).write_text(example.text)
    if example.language == "sh":
        lines = filter(can_run, example.text.splitlines())
        return "".join(run(line, folder, ROOT if line.startswith("tools/") else None) for line in lines)
    if example.language == "cpp":
        (folder / name).write_text(f"#include <tape/builder.hpp>\nint main() {{\n{example.text}}}\n")
    commands = {
        "tl": f"tape verify {name}",
        "tape": f"tape asm {name} -o assembled.tape && tape verify assembled.tape",
        "python": f"python {name}",
        "cpp": f"c++ -std=c++20 {name} -I prefix/include -L {ROOT}/build/lib -Wl,-rpath,{ROOT}/build/lib"
        " -ltape -ltape_compiler && ./a.out",
    }
    if example.language in commands:
        return run(commands[example.language], folder)
    # Text is not an example, and the ONNX tests check the list of ops.
    used = any(name in other.text for page in PAGES for other in examples_of(page) if other.language == "sh")
    assert example.language in ("text", "ops") or used, f"nothing runs this:\n{example.text}"
    return ""


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """Follows a page once, and gives its folder and what it printed."""
    start = tmp_path_factory.mktemp("start")
    reader_files.write_all(start)
    for example in (each for page in PAGES for each in examples_of(page) if each.file):
        (start / example.file).write_text(example.text)

    @functools.cache
    def follow(page):
        folder = shutil.copytree(start, tmp_path_factory.mktemp("page") / "reader", symlinks=True)
        printed = ""
        for example in examples_of(page):
            if example.language == "output":
                assert re.sub(r"(?m)^(device: |note: not using ).*\n", "", printed).endswith(example.text)
            else:
                printed += run_example(example, folder)
        return folder, printed

    return follow


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, followed):
    assert not re.search(r"\n\n    \S", BLOCK.sub("", PAGES[page].read_text())), "fence every example"
    followed(page)


def test_the_demo_learns_and_the_first_program_is_right(followed):
    folder, printed = followed("README.md")
    assert float(re.search(r"test accuracy: ([\d.]+)%", printed)[1]) >= 87
    run("tape run first.tape -i x.csv -i w.csv -o out.npz", folder)
    x, w = (np.loadtxt(folder / name, delimiter=",") for name in ["x.csv", "w.csv"])
    got = np.load(folder / "out.npz")
    h = np.tanh(x @ w)
    np.testing.assert_allclose(got["p"], np.exp(h) / np.exp(h).sum(1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(got["dw"], x.T @ (2 * h * (1 - h * h)), atol=1e-5)


def test_a_host_with_ranks_takes_the_step_of_one(followed):
    folder, _ = followed("ranks.md")
    together = safetensors.numpy.load_file(folder / "stepped.safetensors")
    run("python step.py", folder)
    alone = safetensors.numpy.load_file(folder / "stepped.safetensors")
    moments = [name for name in alone if name.startswith("opt.") and "fc" in name]
    assert len(moments) == 12
    for name in moments:
        assert np.linalg.norm(together[name] - alone[name]) < 1e-5 * np.linalg.norm(alone[name]), name


def test_the_troubleshooting_page_quotes_real_messages():
    files = [path for top in ["base", "compiler", "ops", "tools", "vm"] for path in (ROOT / top).rglob("*")]
    code = "".join(path.read_text() for path in files if path.suffix in (".cpp", ".h", ".tl"))
    code = re.sub(r'"\s+"', "", code)
    quoted = re.findall(r"^\| `([^`]+)` \|", PAGES["troubleshooting.md"].read_text(), re.MULTILINE)
    assert quoted and [message for message in quoted if message not in code] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", BLOCK.sub("", PAGES[page].read_text())):
        target = PAGES[page].parent / (path or page)
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"
    assert page == "README.md" or f"(docs/{page})" in PAGES["README.md"].read_text()
