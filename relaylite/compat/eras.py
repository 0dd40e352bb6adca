"""Which release of Relay is being followed where releases conflict."""

from functools import partial

from relaylite import formats
from relaylite.compat.alpha import alpha_equal
from relaylite.formats.spelling import CURRENT_VERSION
from relaylite.formats.upgrades import UNMARKED, Dialect
from relaylite.ir import hooks
from relaylite.ir.errors import RelayError

#: Releases from 0.8 on agree with each other.
ERAS = ("0.6dev", *(f"0.{minor}" for minor in range(6, 20)))
#: The releases whose modules infer each function as it is stored.
EAGER = ("0.6", "0.7")
_LATEST = ERAS[-1]

#: How `str`, `astext` and `==` on types behave in 0.6.
_OLD_HOOKS = {
    "astext": partial(formats.astext, version="0.0.4"),
    "to_text": partial(formats.to_text, version="0.0.4"),
    "types_equal": alpha_equal,
}
_USUAL_HOOKS = {name: getattr(hooks, name) for name in _OLD_HOOKS}

_release = _LATEST


def select(era: str | None) -> None:
    global _release
    if era is not None and era not in ERAS:
        raise RelayError(f"unknown era {era!r}: expected a string from '0.6' to {_LATEST!r}")
    _release = (era or _LATEST).removesuffix("dev")
    vars(hooks).update(_OLD_HOOKS if _release == "0.6" else _USUAL_HOOKS)
    UNMARKED[CURRENT_VERSION] = Dialect.OLD_RELAY if _release == "0.7" else Dialect.CURRENT


def release() -> str:
    """The release being followed, such as "0.7"."""
    return _release
