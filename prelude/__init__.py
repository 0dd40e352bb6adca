"""The standard libraries, written in the text format, and Python handles on the Prelude."""

from relaylite.prelude.handles import Prelude
from relaylite.prelude.libraries import import_from_std

__all__ = ["Prelude", "import_from_std"]
