"""Splits a text into tokens, and is the parsers' cursor over them.

Every complaint about a text is made here, so each has a span and starts `name:line:column`.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator

from relaylite.formats.limiting import limits
from relaylite.formats.spelling import IMPORTED_PART, VARIABLE, WORD, is_keyword, read_string
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.span import SourceName, Span

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_TOKEN = re.compile(
    rf"""
    (?: [\s\xa0]++ | //[^\n]*+ | /\* (?: [^*/]++ | \*(?!/) | /(?!\*) )*+ \*/ )*+
    (?: (?P<open>       [(\[{{] )
      | (?P<close>      [)\]}}] )
      | (?P<local>      %(?:{VARIABLE}(?:{IMPORTED_PART})*+|{_STRING}) )
      | (?P<temporary>  %\d++(?!\w) )
      | (?P<metadata>   \#\[metadata\] | METADATA: )
      | (?P<comment>    /\* )
      | (?P<symbol>     ->|=>|<=|>=|==|!=|:=|::|;;|match\?|v\d+\.\d+\.\d+|[-+*/<>=,;:?^&\#] )
      | (?P<word>       {WORD} )
      | (?P<number>     \d++(?:\.\d*+)?(?:[eE][-+]?\d++)?\w*+ )
      | (?P<global>     @(?:\w++(?:/\w+)*|{_STRING}) )
      | (?P<field>      \.\d++ )
      | (?P<string>     {_STRING} )
      | (?P<label>      \$\d++ )
      | (?P<end>        \Z )
      | (?P<stray>      . )
    )""",
    re.VERBOSE | re.ASCII,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_UNUSUAL = {"metadata", "comment", "end", "stray"}
_LOOKAHEAD = 3


class Tokens:
    """The tokens of one text, as parallel lists. `at` is the position of the next one.

    A token's kind is the name of its group in `_TOKEN`. The lists end in "end" tokens, whose
    text is empty. `metadata_offset` is where the JSON of the metadata section starts, if any.
    If the text cannot be split, the lists stop early and `fault` says why. It is not raised at
    once, because the header may show that the text is of a newer version.
    """

    def __init__(self, source: str, name: str) -> None:
        self.source = source
        self.name = SourceName(name)
        self.kinds: list[str] = []
        self.texts: list[str] = []
        self.offsets: list[int] = []
        self.at = 0
        self.metadata_offset: int | None = None
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", source))]
        self.fault: DiagnosticError | None = None
        try:
            end = self._split()
        except DiagnosticError as fault:
            self.fault, end = fault, len(source)
        self.kinds += ["end"] * _LOOKAHEAD
        self.texts += [""] * _LOOKAHEAD
        self.offsets += [end] * _LOOKAHEAD

    def _split(self) -> int:
        add_kind, add_text, add_offset = self.kinds.append, self.texts.append, self.offsets.append
        resume, depth = 0, 0
        while True:
            for found in _TOKEN.finditer(self.source, resume):
                kind = found.lastgroup or ""
                if kind in _UNUSUAL:
                    break
                add_kind(kind)
                add_text(found[kind])
                add_offset(found.start(kind))
                if kind == "close":
                    depth -= 1
                elif kind == "open" and (depth := depth + 1) > limits.max_nesting:
                    raise self.error_at_offset(
                        f"brackets nest more than {limits.max_nesting} deep; "
                        "raise relaylite.formats.limits.max_nesting to read this",
                        self.offsets[-1],
                    )
            offset = found.start(kind)
            if kind == "comment":
                resume = self._end_of_nested_comment(offset)
                continue
            if kind == "stray":
                stray = found[kind]
                problem = "this string never ends" if stray == '"' else f"unexpected {stray!r}"
                raise self.error_at_offset(problem, offset)
            if kind == "metadata":
                self.metadata_offset = found.end()
            return offset

    def _end_of_nested_comment(self, start: int) -> int:
        depth = 0
        for mark in _COMMENT_MARK.finditer(self.source, start):
            depth += 1 if mark[0] == "/*" else -1
            if depth == 0:
                return mark.end()
        raise self.error_at_offset("this comment never ends", start)

    # Reading

    def peek(self, ahead: int = 0) -> str:
        return self.texts[self.at + ahead]

    def kind(self, ahead: int = 0) -> str:
        return self.kinds[self.at + ahead]

    def accept(self, text: str) -> bool:
        if self.texts[self.at] != text:
            return False
        self.at += 1
        return True

    def expect(self, text: str) -> None:
        if self.texts[self.at] != text:
            raise self.expected(repr(text))
        self.at += 1

    def take(self, kind: str, description: str) -> str:
        if self.kinds[self.at] != kind:
            raise self.expected(description)
        self.at += 1
        return self.texts[self.at - 1]

    def name_of_variable(self, kind: str, description: str) -> str:
        """Read `%name` or `@name`."""
        return self._unquote(self.take(kind, description)[1:])

    def string(self) -> str:
        return self._unquote(self.take("string", "a string"))

    def word(self, description: str, *, keywords: bool = False) -> str:
        """Read a name, bare or quoted."""
        if self.kind() == "string":
            return self.string()
        if not keywords and is_keyword(self.peek()):
            raise self.expected(description)
        return self.take("word", description)

    def natural(self, digits: str) -> int:
        """The value of the digits of the token just read."""
        if not digits.isdigit() or len(digits) > 18:
            raise self.error(f"expected a whole number below 10^18, got {digits[:40]}", self.at - 1)
        return int(digits)

    def items(self, closer: str) -> Iterator[None]:
        """Yield once for each item of a comma-separated list, then read its closing bracket."""
        texts = self.texts
        while texts[self.at] != closer:
            yield
            if texts[self.at] == ",":
                self.at += 1
            elif texts[self.at] != closer:
                raise self.expected(f"',' or {closer!r}")
        self.at += 1

    def _unquote(self, text: str) -> str:
        try:
            return read_string(text) if text[0] == '"' else text
        except ValueError:
            raise self.error("this string has a bad escape", self.at - 1) from None

    # Places

    def span(self, first: int) -> Span:
        """From the token at position `first` to the last one read."""
        last = max(first, self.at - 1)
        return self._span(self.offsets[first], self.offsets[last] + len(self.texts[last]))

    def _span(self, start: int, end: int) -> Span:
        starts = self._line_starts
        line, end_line = bisect_right(starts, start), bisect_right(starts, end)
        column, end_column = start - starts[line - 1] + 1, end - starts[end_line - 1] + 1
        return Span(self.name, line, end_line, column, end_column)

    def error_at_offset(self, problem: str, offset: int, length: int = 1) -> DiagnosticError:
        span = self._span(offset, offset + length)
        return DiagnosticError(f"{span}: {problem}", span)

    def error(self, problem: str, position: int | None = None) -> DiagnosticError:
        at = self.at if position is None else position
        return self.error_at_offset(problem, self.offsets[at], len(self.texts[at]))

    def expected(self, description: str) -> DiagnosticError:
        if self.fault and not self.peek():
            return self.fault
        found = repr(self.peek()[:40]) if self.peek() else "the end of the text"
        return self.error(f"expected {description}, got {found}")
