"""Readers for bracketed trees, CoNLL-U and plain sentences.

An example is a flat list of nodes, so no tree is too deep to read, compare or free. Layout
never matters: blank lines, tabs and line ends change nothing. A fault names its file and line.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

from relaylite.formats import read_text
from relaylite.ir.errors import RelayError
from relaylite.ir.traversal import collector_paused

FilePath = str | os.PathLike[str]
T = TypeVar("T")

# Only ASCII white space separates: the treebanks have words with a no-break space inside.
_TREE_TOKEN = re.compile(r"[()]|[^() \t\f\v]+")
_WORD = re.compile(r"[^ \t\f\v]+")
# Pasted prose has any kind of space between words. One that is not ASCII may group digits.
_PLAIN_WORD = re.compile(r"(?:\S|(?<=\d)[^\S \t\f\v](?=\d))+")
_CONLLU_COLUMNS = 10
_CONLLU_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword token or an empty node
# What the ID, FEATS, HEAD and DEPS columns can hold, which ten words of a sentence hardly do.
_CONLLU_FIELDS = {0: r"[0-9][-.0-9]*", 5: r"_|.*=.*", 6: r"_|[0-9]+", 8: r"_|.*:.*"}
_CONLLU_COMMENT = re.compile(r"#\s*(sent_id|text|newdoc id)\s*=.*")
_SENTENCE_LABEL = re.compile(r"#\s*(?:label|sentiment)\s*=(.*)")
_NO_LABEL = "_"


class Node(NamedTuple):
    """A word of a sentence, or a node of a tree with the number of its children."""

    word: str | None
    label: str | None
    children: int = 0


#: A sentence's words in order, or a tree's nodes with children first and the root last.
Example = list[Node]


class DependencyTree(list[Node]):
    """A tree with a word at every node. `words` has them in the order of the sentence."""

    words: tuple[str, ...] = ()


def read_trees(path: FilePath) -> list[Example]:
    """The trees of a file such as `(3 (2 very) (3 good))`.

    A label is a whole number, or `_` on a node below the root that has none.
    """
    return parse_trees(read_text(path), os.fspath(path))


def read_conllu(path: FilePath) -> list[Example]:
    """The sentences of a CoNLL-U file, each word labelled by its universal part of speech."""
    return parse_conllu(read_text(path), os.fspath(path))


def read_dependency_trees(path: FilePath) -> list[Example]:
    """The sentences of a CoNLL-U file as trees, each labelled by a comment `# label = ...`."""
    return parse_dependency_trees(read_text(path), os.fspath(path))


# Bracketed trees


@dataclass(slots=True)
class _Bracket:
    """`label` is None until it is read, and empty for the Penn Treebank's outer bracket."""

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
                if token == "(" and len(opened) == 1:
                    top.label, top.children = "", 1
                    opened.append(_Bracket(number))
                    continue
                if token in "()":
                    raise refuse("a label after '('")
                if labelled and not _is_number(token):
                    if len(opened) == 1 or not opened[-2].label:
                        raise refuse("a whole number as the root's label")
                    if token != _NO_LABEL:
                        raise refuse(f"a whole number or '{_NO_LABEL}' as a label")
                top.label = token
            elif token == ")":
                if top.word is None and not top.children:
                    raise refuse("a word or a subtree after the label")
                if top.label or top.children > 1:
                    label = top.label if labelled and top.label != _NO_LABEL else None
                    nodes.append(Node(top.word, label, top.children))
                opened.pop()
                if not opened:
                    trees.append(nodes)
                    nodes = []
            elif labelled and not top.label:
                raise refuse("')' to close a bracket that has no label")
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


# CoNLL-U


class _Word(NamedTuple):
    place: str
    form: str
    tag: str
    head: str


@dataclass(slots=True)
class _Sentence:
    comments: list[tuple[str, str]]  # each with its place
    words: list[_Word] = field(default_factory=list)


def _conllu_sentences(text: str, source: str) -> list[_Sentence]:
    """Each starts at word 1, with or without a blank line before it."""
    sentences: list[_Sentence] = []
    comments: list[tuple[str, str]] = []
    for number, line in _lines(text):
        place = f"{source}:{number}"
        if line.startswith("#"):
            comments.append((place, line))
            continue
        columns = _columns(line)
        if len(columns) != _CONLLU_COLUMNS:
            raise RelayError(
                f"{place}: expected the {_CONLLU_COLUMNS} columns of CoNLL-U, got {len(columns)}"
            )
        position, form, _, tag, _, _, head, *_ = columns
        if _CONLLU_NOT_A_WORD.fullmatch(position):
            continue
        if position == "1":
            sentences.append(_Sentence(comments))
            comments = []
        elif not sentences or position != str(len(sentences[-1].words) + 1):
            expected = f"{len(sentences[-1].words) + 1} or 1" if sentences else "1"
            raise RelayError(f"{place}: expected the word ID {expected}, got {_quoted(position)}")
        if not form:
            raise RelayError(f"{place}: expected a word in column 2, got nothing")
        sentences[-1].words.append(_Word(place, form, tag, head))
    return _at_least_one(sentences, source, "sentence")


@collector_paused()
def parse_conllu(text: str, source: str, labelled: bool = True) -> list[Example]:
    """The sentences in `text`, each word labelled by its tag."""

    def node(word: _Word) -> Node:
        if labelled and word.tag in ("", _NO_LABEL):
            raise RelayError(f"{word.place}: expected a tag in column 4, got {_quoted(word.tag)}")
        return Node(word.form, word.tag if labelled else None)

    return [list(map(node, sentence.words)) for sentence in _conllu_sentences(text, source)]


@collector_paused()
def parse_dependency_trees(text: str, source: str, labelled: bool = True) -> list[Example]:
    """The sentences in `text` as trees, with the sentence's label at the root."""
    return [
        _dependency_tree(sentence.words, _label_of(sentence) if labelled else None)
        for sentence in _conllu_sentences(text, source)
    ]


def _label_of(sentence: _Sentence) -> str:
    labels = [
        (place, found[1].strip())
        for place, comment in sentence.comments
        if (found := _SENTENCE_LABEL.fullmatch(comment))
    ]
    if not labels:
        place = sentence.words[0].place
        raise RelayError(f"{place}: expected a comment such as '# label = 3' before this sentence")
    for place, label in labels:
        if not label:
            raise RelayError(f"{place}: expected a label after '=', got nothing")
        if label != labels[0][1]:
            raise RelayError(f"{place}: expected one label for a sentence, got a second")
    return labels[0][1]


def _dependency_tree(words: list[_Word], label: str | None) -> DependencyTree:
    dependents: dict[str, list[int]] = {str(position): [] for position in range(len(words) + 1)}
    for position, word in enumerate(words, 1):
        if word.head not in dependents:
            expected = f"a head from 0 to {len(words)} in column 7"
            raise RelayError(f"{word.place}: expected {expected}, got {_quoted(word.head)}")
        if word.head == "0" and dependents["0"]:
            raise RelayError(f"{word.place}: expected one word with the head 0, got a second")
        dependents[word.head].append(position)
    root_first, pending = [], list(dependents["0"])
    while pending:
        root_first.append(pending.pop())
        pending += dependents[str(root_first[-1])]
    if lost := set(range(1, len(words) + 1)).difference(root_first):
        place = words[min(lost) - 1].place
        raise RelayError(f"{place}: expected heads that lead from this word to 0, got a circle")
    tree = DependencyTree(
        Node(words[n - 1].form, label if n == root_first[0] else None, len(dependents[str(n)]))
        for n in reversed(root_first)
    )
    tree.words = tuple(word.form for word in words)
    return tree


# Plain sentences, and telling the formats apart


def parse_plain(text: str, source: str) -> list[Example]:
    """One sentence a line, with spaces between the words."""
    lines = (_PLAIN_WORD.findall(line) for _, line in _lines(text))
    sentences = [[Node(word, None) for word in words] for words in lines]
    return _at_least_one(sentences, source, "sentence")


def parse_sentences(text: str, source: str) -> list[Example]:
    """Unlabelled sentences, as CoNLL-U or plain. Anything in between is refused.

    Any text can be read as plain sentences, so a wrong guess would give tags and no error.
    """
    lines = _lines(text)
    rows = [line for _, line in lines if not line.startswith("#")]
    if rows and all(map(_is_conllu_row, rows)):
        return parse_conllu(text, source, labelled=False)
    for number, doubt in _signs_of_structure(lines):
        raise RelayError(
            f"{source}:{number}: {doubt}, but the input is not all CoNLL-U; "
            "say which it is with --format text or --format conllu"
        )
    return parse_plain(text, source)


def is_conllu(text: str) -> bool:
    """Whether trees are given as CoNLL-U. Brackets start otherwise, so the first line tells."""
    return re.match(r"[\s\ufeff]*(#|[0-9][-.0-9]*[ \t])", text) is not None


def _signs_of_structure(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The lines that are unlikely in plain sentences, and why."""
    numbered = [(number, _WORD.findall(line)) for number, line in lines]
    for (number, line), (_, words) in zip(lines, numbered, strict=True):
        if _is_conllu_row(line) or (words[0] == "1" and words.count(_NO_LABEL) >= 3):
            yield number, "this looks like a row of CoNLL-U"
        elif _CONLLU_COMMENT.fullmatch(line):
            yield number, "this looks like a comment of CoNLL-U"
        elif "\t" in line:
            yield number, "this line has columns with tabs between them"
        elif re.match(r"\(\s*[^\s()]*\s*\([^\s()]+ [^\s()]*[()]", line):
            yield number, "this looks like a bracketed tree"
    numbered = [(number, words) for number, words in numbered if not words[0].startswith("#")]
    if len({len(words) for _, words in numbered}) == 1:
        gaps = {after - before > 1 for (before, _), (after, _) in pairwise(numbered)}
        is_counted = [words[0] for _, words in numbered[:2]] == ["1", "2"]
        is_digits = all(word.isdigit() for _, words in numbered for word in words)
        if gaps == {False, True} or (is_counted and not is_digits):
            yield numbered[0][0], "these look like columns with a line for each word"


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
    if len(columns) != _CONLLU_COLUMNS:
        return False
    # With tabs, the count and an ID are evidence enough.
    checked = [0] if "\t" in line else _CONLLU_FIELDS
    return all(re.fullmatch(_CONLLU_FIELDS[n], columns[n]) for n in checked)


def _is_number(token: str) -> bool:
    return token.isascii() and token.removeprefix("-").isdigit()


def _quoted(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "...")


def _at_least_one(examples: list[T], source: str, kind: str) -> list[T]:
    if not examples:
        raise RelayError(f"{source}:1: expected at least one {kind}, got none")
    return examples
