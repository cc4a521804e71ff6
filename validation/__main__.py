"""`python -m validation` is the `evidence` command."""

import sys

from validation.cli import main

if __name__ == "__main__":
    sys.exit(main())
