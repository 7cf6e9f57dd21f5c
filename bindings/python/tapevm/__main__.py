"""The `tape` command."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] not in (["chat"], ["serve"]):
        os.execv(Path(__file__).parent / "bin" / "tape", ["tape", *sys.argv[1:]])
    try:
        from .text import command
    except ModuleNotFoundError as error:
        print(f"error: {error}; `tape {sys.argv[1]}` needs: pip install 'tapevm[text]'", file=sys.stderr)
        sys.exit(2)
    sys.exit(command.main(sys.argv[1:]))


if __name__ == "__main__":
    main()
