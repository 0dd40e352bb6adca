"""Readers for bracketed sentiment trees and CoNLL-U.

An example is a flat list of nodes, so no tree is too deep to read, compare or free. Layout
never matters: blank lines, tabs and line ends change nothing. A fault names its file and line.
"""

import os
import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

from relaylite.formats import read_text
from relaylite.ir.errors import RelayError
from relaylite.ir.traversal import collector_paused

FilePath = str | os.PathLike[str]

# Only ASCII white space separates: the treebanks have words with a no-break space inside.
_TREE_TOKEN = re.compile(r"[()]|[^() \t\f\v]+")
_WORD = re.compile(r"[^ \t\f\v]+")
_CONLLU_COLUMNS = 10
_CONLLU_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword token or an empty node
_NO_LABEL = "_"


class Node(NamedTuple):
    """A word of a sentence, or a node of a tree with the number of its children."""

    word: str | None
    label: str | None
    children: int = 0


#: A sentence's words in order, or a tree's nodes with children first and the root last.
Example = list[Node]


def read_trees(path: FilePath) -> list[Example]:
    """The trees of a file such as `(3 (2 very) (3 good))`.

    A label is a whole number, or `_` on a node below the root that has none.
    """
    return parse_trees(read_text(path), os.fspath(path))


def read_conllu(path: FilePath) -> list[Example]:
    """The sentences of a CoNLL-U file, each word labelled by its universal part of speech."""
    return parse_conllu(read_text(path), os.fspath(path))


@dataclass(slots=True)
class _Bracket:
    line: int
    label: str | None = None
    word: str | None = None
    children: int = 0


@collector_paused()
def parse_trees(text: str, source: str, labelled: bool = True) -> list[Example]:
    """The trees in `text`. Unless `labelled`, any label is accepted and dropped."""
    trees: list[Example] = []
    nodes: Example = []
    opened: list[_Bracket] = []

    def refuse(expected: str) -> RelayError:
        return RelayError(f"{source}:{number}: expected {expected}, got {_quoted(token)}")

    for number, line in _lines(text):
        for token in _TREE_TOKEN.findall(line):
            if not opened:
                if token != "(":
                    raise refuse("'(' to start a tree such as (3 (2 very) (3 good))")
                opened.append(_Bracket(number))
                continue
            top = opened[-1]
            if top.label is None:
                if token in "()":
                    raise refuse("a label after '('")
                if labelled and not _is_number(token):
                    if len(opened) == 1:
                        raise refuse("a whole number as the root's label")
                    if token != _NO_LABEL:
                        raise refuse(f"a whole number or '{_NO_LABEL}' as a label")
                top.label = token
            elif token == ")":
                if top.word is None and not top.children:
                    raise refuse("a word or a subtree after the label")
                label = top.label if labelled and top.label != _NO_LABEL else None
                nodes.append(Node(top.word, label, top.children))
                opened.pop()
                if not opened:
                    trees.append(nodes)
                    nodes = []
            elif top.word is not None:
                raise refuse(f"')' after the word {_quoted(top.word)}")
            elif token == "(":
                top.children += 1
                opened.append(_Bracket(number))
            elif top.children:
                raise refuse("'(' or ')' after a subtree")
            else:
                top.word = token
    if opened:
        raise RelayError(f"{source}:{opened[0].line}: the tree that starts here lacks a ')'")
    return _at_least_one(trees, source, "tree")


@collector_paused()
def parse_conllu(text: str, source: str, labelled: bool = True) -> list[Example]:
    """The sentences in `text`. Each starts at word 1, with or without a blank line before it."""
    sentences: list[Example] = []
    for number, line in _lines(text):
        if line.startswith("#"):
            continue
        place, columns = f"{source}:{number}", _columns(line)
        if len(columns) != _CONLLU_COLUMNS:
            raise RelayError(
                f"{place}: expected the {_CONLLU_COLUMNS} columns of CoNLL-U, got {len(columns)}"
            )
        position, word, _, tag = columns[:4]
        if _CONLLU_NOT_A_WORD.fullmatch(position):
            continue
        if position == "1":
            sentences.append([])
        elif not sentences or position != str(len(sentences[-1]) + 1):
            expected = f"{len(sentences[-1]) + 1} or 1" if sentences else "1"
            raise RelayError(f"{place}: expected the word ID {expected}, got {_quoted(position)}")
        if not word:
            raise RelayError(f"{place}: expected a word in column 2, got nothing")
        if labelled and tag in ("", _NO_LABEL):
            raise RelayError(f"{place}: expected a tag in column 4, got {_quoted(tag)}")
        sentences[-1].append(Node(word, tag if labelled else None))
    return _at_least_one(sentences, source, "sentence")


def parse_sentences(text: str, source: str) -> list[Example]:
    """Unlabelled sentences: CoNLL-U, or one sentence a line with spaces between the words."""
    lines = [line for _, line in _lines(text)]
    if any(_is_conllu_row(line) for line in lines):
        return parse_conllu(text, source, labelled=False)
    sentences = [[Node(word, None) for word in _WORD.findall(line)] for line in lines]
    return _at_least_one(sentences, source, "sentence")


def _lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, numbered and trimmed, with accents in one spelling."""
    lines = re.split(r"\r*\n|\r", unicodedata.normalize("NFC", text))
    # Joined files leave byte order marks at the start of inner lines.
    trimmed = (line.strip(" \t\f\v\ufeff") for line in lines)
    return [(number, line) for number, line in enumerate(trimmed, 1) if line.strip()]


def _columns(line: str) -> list[str]:
    if "\t" not in line:  # an editor has turned the tabs into spaces
        return _WORD.findall(line)
    return [column.strip(" ") for column in line.split("\t")]


def _is_conllu_row(line: str) -> bool:
    columns = _columns(line)
    return len(columns) == _CONLLU_COLUMNS and columns[0] == "1" and _NO_LABEL in columns


def _is_number(token: str) -> bool:
    return token.isascii() and token.removeprefix("-").isdigit()


def _quoted(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "...")


def _at_least_one(examples: list[Example], source: str, kind: str) -> list[Example]:
    if not examples:
        raise RelayError(f"{source}:1: expected at least one {kind}, got none")
    return examples
