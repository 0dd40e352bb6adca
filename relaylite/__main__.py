"""`python -m relaylite` is the `relaylite` command."""

import sys

from relaylite.cli import main

if __name__ == "__main__":
    sys.exit(main())
