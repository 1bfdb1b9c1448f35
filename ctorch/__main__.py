"""`python -m ctorch` is the `ctorch` command."""

import sys

from ctorch._cli import main

if __name__ == "__main__":
    sys.exit(main())
