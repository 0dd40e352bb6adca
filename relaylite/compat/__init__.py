"""The `tvm` spelling: after `install()`, `import tvm` gives relaylite under Relay's old names.

`names` is the table of aliases, `left_out` the list of what relaylite does not provide, and
`importer` turns both into modules. The other files are the few adapters that the table names.
"""

from relaylite.compat import eras, importer
from relaylite.compat.eras import ERAS

__all__ = ["ERAS", "install"]


def install(era: str | None = None) -> None:
    """Make `tvm` and `topi` importable in this process.

    Every release's names work at once. `era`, such as "0.6" or "0.7", settles the few points on
    which releases conflict; without it they go as in 0.19. A later call may change it.
    """
    importer.refuse_real_tvm()
    eras.select(era)
    importer.activate()
