"""The choice of CUDA libraries for each kind of driver, GPU and toolkit."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "cmake"))
import cuda_libraries
from cuda_libraries import Choice, Driver, Toolkit, choose

PASCAL, VOLTA, TURING, HOPPER, BLACKWELL = (6, 1), (7, 0), (7, 5), (9, 0), (12, 0)


def toolkit(*version):
    return Toolkit(Path(f"/cuda-{version}"), version)


@pytest.mark.parametrize(
    ("driver", "gpus", "toolkits", "release"),
    [
        ((13, 0), [HOPPER], [], (13, 0)),
        ((13, 2), [BLACKWELL], [], (13, 0)),
        ((12, 9), [HOPPER], [], (12, 8)),
        ((12, 4), [HOPPER], [], (12, 4)),
        ((12, 6), [TURING], [], (12, 4)),
        ((12, 4), [TURING], [toolkit(11, 8)], (12, 4)),
        ((12, 4), [HOPPER], [toolkit(13, 0)], (12, 4)),
        ((13, 0), [VOLTA], [toolkit(13, 0)], (12, 8)),
        ((13, 0), [VOLTA, HOPPER], [], (12, 8)),
        ((12, 8), [BLACKWELL], [toolkit(12, 4)], (12, 8)),
    ],
)
def test_packages_suit_the_driver_and_the_gpus(driver, gpus, toolkits, release):
    assert choose(Driver(driver, gpus), toolkits) == Choice(release=release)


@pytest.mark.parametrize(
    "driver", [None, Driver((12, 4), [HOPPER]), Driver((13, 0), [VOLTA]), Driver((13, 0), [])]
)
def test_a_toolkit_that_suits_comes_first(driver):
    assert choose(driver, [toolkit(11, 8), toolkit(12, 6)]) == Choice(toolkit=toolkit(12, 6))


@pytest.mark.parametrize(
    ("driver", "setting", "reason"),
    [
        (Driver((12, 2), [TURING]), "", "runs CUDA 12.2, and Tape needs 12.4; install driver 550"),
        (Driver((12, 4), [PASCAL]), "", "compute capability 6.1, and Tape needs 7.0"),
        (Driver((12, 4), [BLACKWELL]), "", "install a later driver"),
        (Driver((13, 0), [HOPPER]), "0", "unset TAPE_FETCH_CUDA"),
    ],
)
def test_a_gpu_that_goes_unused_has_a_reason(driver, setting, reason):
    choice = choose(driver, [], setting)
    assert choice.toolkit is None and choice.release is None and reason in choice.reason


def test_without_a_driver_only_the_setting_fetches():
    assert [choose(None, [], each).release for each in ["", "0", "1", "12.4"]] == [
        None,
        None,
        (13, 0),
        (12, 4),
    ]
    with pytest.raises(SystemExit, match="use 0, 1 or one of"):
        choose(None, [], "yes")


@pytest.mark.parametrize(
    ("release", "folders"), [((13, 0), ["cu13", "cu13"]), ((12, 4), ["cuda_runtime", "cublas"])]
)
def test_pip_installs_the_packages_and_the_build_finds_them(tmp_path, monkeypatch, release, folders):
    monkeypatch.setattr(cuda_libraries, "find_driver", lambda: Driver(release, [HOPPER]))
    monkeypatch.setattr(cuda_libraries, "installed_toolkits", list)
    monkeypatch.delenv("TAPE_FETCH_CUDA", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    to_build = cuda_libraries.get_requires_for_dynamic_metadata({})
    to_run = cuda_libraries.dynamic_metadata({}, {})["dependencies"]
    assert any("nvrtc" in name and name.endswith(f",<{release[0]}.{release[1] + 1}") for name in to_run)
    for names in (to_build, to_run):
        assert any("nvrtc" in name for name in names)
        assert all(("-cu12" in name) == (release[0] == 12) for name in names)

    with pytest.raises(SystemExit, match="are missing; run pip install nvidia-"):
        cuda_libraries.locate(cuda_libraries.choose_here(), for_wheel=True)
    for folder, name in zip(folders, ["cuda.h", "cublasLt.h"], strict=True):
        (tmp_path / "nvidia" / folder / "include").mkdir(parents=True, exist_ok=True)
        version = release[0] * 1000 + release[1] * 10
        (tmp_path / "nvidia" / folder / "include" / name).write_text(f"#define CUDA_VERSION {version}\n")
    assert cuda_libraries.locate(cuda_libraries.choose_here(), for_wheel=True) == tmp_path / "nvidia"
