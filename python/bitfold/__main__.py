"""The `bitfold` command."""

import os
import signal
import sys

from . import _core


def main() -> int:
    # The program expects signals as a shell leaves them, not as Python sets them.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_program([b"bitfold", *map(os.fsencode, sys.argv[1:])])


if __name__ == "__main__":
    sys.exit(main())
