"""Chooses the CUDA libraries that this machine's driver and GPUs can run.

An installed toolkit that suits them comes first. Otherwise the libraries are NVIDIA's packages from PyPI:
`fetch` puts them in build/cuda, and `pip install .` makes them dependencies of the wheel.

TAPE_FETCH_CUDA=0 never takes packages, and 1 takes them even without a driver. 12.4, 12.8 or 13.0 takes that
release.
"""

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, int]

OLDEST_CUDA: Version = (12, 4)
OLDEST_DRIVER = 550
OLDEST_GPU: Version = (7, 0)
FETCHED = Path(__file__).resolve().parent.parent / "build" / "cuda"


class Driver(NamedTuple):
    cuda: Version
    capabilities: Sequence[Version]


class Toolkit(NamedTuple):
    root: Path
    cuda: Version


class Package(NamedTuple):
    name: str
    pinned: str
    # The versions that a wheel accepts at run time, so that it can share PyTorch's. Empty for mere headers.
    accepted: str = ""


class Choice(NamedTuple):
    """A toolkit, a release to take from PyPI, or neither, with the reason if a GPU goes unused."""

    toolkit: Toolkit | None = None
    release: Version | None = None
    reason: str = ""


RELEASES: dict[Version, list[Package]] = {
    (13, 0): [
        Package("nvidia-cuda-runtime", "13.0.*", ">=13,<14"),
        Package("nvidia-cuda-crt", "13.0.*"),
        Package("nvidia-cuda-cccl", "13.0.*"),
        Package("nvidia-cuda-nvrtc", "13.0.*", ">=13,<14"),
        Package("nvidia-cublas", "13.0.*", ">=13,<14"),
        Package("nvidia-curand", "10.4.0.*", ">=10.4,<11"),
        Package("nvidia-cudnn-cu13", "9.19.*", ">=9.13,<10"),
    ],
    (12, 8): [
        Package("nvidia-cuda-runtime-cu12", "12.8.*", ">=12.8"),
        Package("nvidia-cuda-nvcc-cu12", "12.8.*"),
        Package("nvidia-cuda-cccl-cu12", "12.8.*"),
        Package("nvidia-cuda-nvrtc-cu12", "12.8.*", ">=12.8"),
        Package("nvidia-cublas-cu12", "12.8.*", ">=12.8"),
        Package("nvidia-curand-cu12", "10.3.9.*", ">=10.3.9"),
        # Later versions of cuDNN do not run below compute capability 7.5.
        Package("nvidia-cudnn-cu12", "9.10.*", ">=9.7,<9.11"),
    ],
    (12, 4): [
        Package("nvidia-cuda-runtime-cu12", "12.4.*", ">=12.4,<12.7"),
        Package("nvidia-cuda-nvcc-cu12", "12.4.*"),
        Package("nvidia-cuda-cccl-cu12", "12.4.*"),
        Package("nvidia-cuda-nvrtc-cu12", "12.4.*", ">=12.4,<12.7"),
        Package("nvidia-cublas-cu12", "12.4.*", ">=12.4,<12.7"),
        Package("nvidia-curand-cu12", "10.3.5.*", ">=10.3.5,<10.3.9"),
        Package("nvidia-cudnn-cu12", "9.10.*", ">=9.1,<9.11"),
    ],
}

# The first CUDA whose NVRTC compiles for each compute capability after 9.0.
FIRST_CUDA_FOR: dict[Version, Version] = {
    (10, 0): (12, 8),
    (10, 1): (12, 8),
    (12, 0): (12, 8),
    (10, 3): (12, 9),
    (12, 1): (12, 9),
}


def text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def decoded(number: int) -> Version:
    return number // 1000, number % 1000 // 10


def compiles_for(cuda: Version, capability: Version) -> bool:
    if capability <= (9, 0):
        return capability >= ((7, 5) if cuda >= (13, 0) else OLDEST_GPU)
    return cuda >= FIRST_CUDA_FOR.get(capability, (13, 0))


def choose(driver: Driver | None, toolkits: Sequence[Toolkit], setting: str = "") -> Choice:
    """`setting` is the value of TAPE_FETCH_CUDA."""
    named = {text(release): release for release in RELEASES}
    if setting in named:
        return Choice(release=named[setting])
    if setting not in ("", "0", "1"):
        raise SystemExit(f"TAPE_FETCH_CUDA is {setting!r}; use 0, 1 or one of {', '.join(named)}")
    candidates = [(each.cuda, Choice(toolkit=each)) for each in toolkits if each.cuda >= OLDEST_CUDA]
    if driver is None:
        return candidates[0][1] if candidates else Choice(release=max(RELEASES) if setting == "1" else None)
    if driver.cuda < OLDEST_CUDA:
        return Choice(
            reason=f"the NVIDIA driver runs CUDA {text(driver.cuda)}, and Tape needs {text(OLDEST_CUDA)}; "
            f"install driver {OLDEST_DRIVER} or later"
        )

    # A driver runs any toolkit of its own major version, but for PTX, which a release of its own age avoids.
    candidates = [(cuda, choice) for cuda, choice in candidates if cuda[0] <= driver.cuda[0]]
    if setting != "0":
        candidates += [(release, Choice(release=release)) for release in RELEASES if release <= driver.cuda]

    def gpus_served(candidate: tuple[Version, Choice]) -> int:
        return sum(compiles_for(candidate[0], capability) for capability in driver.capabilities)

    best = max(candidates, key=gpus_served, default=None)
    if best is not None and (gpus_served(best) > 0 or not driver.capabilities):
        return best[1]
    if driver.capabilities and max(driver.capabilities) < OLDEST_GPU:
        return Choice(
            reason=f"the GPU has compute capability {text(max(driver.capabilities))}, and Tape needs "
            f"{text(OLDEST_GPU)}; the OpenCL back end can use it"
        )
    cure = "unset TAPE_FETCH_CUDA" if setting == "0" else "install a later driver, or a toolkit for this GPU"
    return Choice(reason=f"no toolkit suits both this GPU and a driver for CUDA {text(driver.cuda)}; {cure}")


def find_driver() -> Driver | None:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None

    def attribute(device: int, number: int) -> int:
        value = ctypes.c_int()
        library.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    major, minor = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
    if library.cuInit(0) == 0:
        library.cuDeviceGetCount(ctypes.byref(count))
    capabilities = [(attribute(device, major), attribute(device, minor)) for device in range(count.value)]
    return Driver(decoded(version.value), capabilities)


def toolkit_at(root: Path) -> Toolkit | None:
    """`root` is a toolkit, or the folder `nvidia`, in which NVIDIA's packages each have a part of one."""
    pattern = "*/include" if root.name == "nvidia" else "include"
    cuda, blas = (next(root.glob(f"{pattern}/{name}"), None) for name in ("cuda.h", "cublasLt.h"))
    found = cuda and blas and re.search(r"#define CUDA_VERSION +(\d+)", cuda.read_text(errors="replace"))
    return Toolkit(root, decoded(int(found[1]))) if found else None


def installed_toolkits() -> list[Toolkit]:
    named = [os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    versioned = sorted(Path("/usr/local").glob("cuda-*"), reverse=True)
    roots = [*map(Path, named), Path("/usr/local/cuda"), *versioned, Path("/opt/cuda"), Path("/usr")]
    return [toolkit for toolkit in map(toolkit_at, roots) if toolkit]


def choose_here() -> Choice:
    return choose(find_driver(), installed_toolkits(), os.environ.get("TAPE_FETCH_CUDA", ""))


def pinned(release: Version | None) -> list[str]:
    return [f"{package.name}=={package.pinned}" for package in RELEASES[release]] if release else []


def fetch(release: Version) -> None:
    present = toolkit_at(FETCHED / "nvidia")
    if present and present.cuda == release:
        return
    print(
        f"Installing NVIDIA's CUDA {text(release)} headers, NVRTC, cuBLAS, cuRAND and cuDNN from PyPI into "
        "build/cuda (about 2 GB).",
        file=sys.stderr,
    )
    partial = FETCHED.with_suffix(".part")
    shutil.rmtree(partial, ignore_errors=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target"]
    if subprocess.run([*install, partial, *pinned(release)], stdout=sys.stderr).returncode != 0:
        raise SystemExit("The CUDA libraries could not be fetched.")
    shutil.rmtree(FETCHED, ignore_errors=True)
    partial.rename(FETCHED)


def locate(choice: Choice, for_wheel: bool) -> Path:
    """Exits with the reason if there is nothing to build against."""
    if choice.toolkit:
        return choice.toolkit.root
    if choice.reason:
        raise SystemExit(choice.reason)
    for folder in map(Path, sys.path) if for_wheel else [FETCHED]:
        found = toolkit_at(folder / "nvidia")
        # What was fetched for another machine stays in use where there is no driver.
        if found and (found.cuda == choice.release or (choice.release is None and not for_wheel)):
            return found.root
    if choice.release:
        cure = "pip install " + " ".join(pinned(choice.release)) if for_wheel else "tools/build"
        raise SystemExit(f"the libraries of CUDA {text(choice.release)} are missing; run {cure}")
    raise SystemExit(f"there is no NVIDIA driver, and no toolkit of version {text(OLDEST_CUDA)} or later")


# scikit-build-core calls the next three.


def get_requires_for_dynamic_metadata(settings: Mapping[str, object]) -> list[str]:
    return pinned(choose_here().release)


def dynamic_metadata(settings: Mapping[str, object], project: Mapping[str, object]) -> dict[str, list[str]]:
    release, driver = choose_here().release, find_driver()
    if not release:
        return {"dependencies": []}
    # A driver cannot load the PTX of an NVRTC that is newer than itself.
    major, minor = driver.cuda if driver and os.environ.get("TAPE_FETCH_CUDA") != text(release) else release
    limit = f",<{major}.{minor + 1}"
    needed = [package for package in RELEASES[release] if package.accepted]
    return {
        "dependencies": [
            each.name + each.accepted + (limit if "nvrtc" in each.name else "") for each in needed
        ]
    }


def dynamic_wheel(settings: Mapping[str, object]) -> dict[str, bool]:
    return {"dependencies": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fetch", "locate", "locate-for-wheel"])
    command, choice = parser.parse_args().command, choose_here()
    if command != "fetch":
        print(locate(choice, command == "locate-for-wheel"))
    elif choice.release:
        fetch(choice.release)


if __name__ == "__main__":
    main()
