"""The `tape` command."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "tape", ["tape", *sys.argv[1:]])


if __name__ == "__main__":
    main()
