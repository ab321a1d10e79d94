"""The `stoker` command, which is a program inside this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores SIGPIPE and the program would inherit that, so `stoker ops | head` would fail.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "stoker", ["stoker", *sys.argv[1:]])


if __name__ == "__main__":
    main()
