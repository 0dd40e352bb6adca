"""How much the readers accept. Past a limit they refuse at once, and name the limit."""

from dataclasses import dataclass

from relaylite.ir.bounds import Bounds
from relaylite.ir.errors import RelayError


@dataclass(slots=True)
class Limits(Bounds):
    """Assign to a field of `limits` to change it for the process."""

    #: Bytes in a file, or characters in a string, given to any reader.
    max_size: int = 2**32
    #: Brackets open at once in a text.
    max_nesting: int = 2_000_000
    #: Lists and maps inside one another, in an attribute or a JSON file.
    max_attribute_nesting: int = 64
    #: Items in one list or map of a JSON file, counting those of the lists and maps inside it.
    max_attribute_items: int = 10_000_000


limits = Limits()


def check_size(size: int, name: object) -> None:
    if size > limits.max_size:
        raise RelayError(
            f"{name}: larger than {limits.max_size} bytes; "
            "raise relaylite.formats.limits.max_size to read it"
        )
