"""``mmswin test`` under the name that MIM and torchrun expect."""

import sys

from mmswin.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
