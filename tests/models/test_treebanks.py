"""The readers: what they give, which layouts they ignore, and how they refuse."""

import gzip

import numpy as np
import pytest

from relaylite.ir.errors import RelayError
from relaylite.models import Node, generated, read_conllu, read_dependency_trees, read_trees
from relaylite.models.treebanks import parse_sentences, parse_trees

TREES = "(3 (_ café) (4 1\u00a0000))\n(1 dull)\n"
TREE_NODES = [
    [Node("café", None), Node("1\u00a0000", "4"), Node(None, "3", 2)],
    [Node("dull", "1")],
]


def row(position, word, tag="_", head="_"):
    return "\t".join([position, word, "_", tag, "_", "_", head, *"___"]) + "\n"


CONLLU = "".join(
    [
        "# text = It's #\n",
        row("1-2", "It's"),
        row("1", "It", "PRON"),
        row("2", "'s", "AUX"),
        row("2.1", "gone", "VERB"),
        row("3", "#", "SYM"),
        "\n",
        row("1", "Café", "NOUN"),
        "\n",
    ]
)
SENTENCES = [[Node("It", "PRON"), Node("'s", "AUX"), Node("#", "SYM")], [Node("Café", "NOUN")]]

LAYOUTS = {
    "plain": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: text.replace("\t", "    "),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
    "trailing space": lambda text: text.replace("\n", "\t \n"),
    "no final newline": lambda text: text.rstrip("\n"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "data").write_bytes(text.encode())
        return tmp_path / "data"

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_changes_nothing(file, layout):
    assert read_trees(file(LAYOUTS[layout](TREES))) == TREE_NODES
    assert read_conllu(file(LAYOUTS[layout](CONLLU))) == SENTENCES


def test_a_tree_may_span_lines(file):
    assert read_trees(file(TREES.replace(" ", "\n  "))) == TREE_NODES


def test_a_conllu_word_may_hold_a_space(file):
    assert read_conllu(file(row("1", "10 000", "NUM"))) == [[Node("10 000", "NUM")]]


def test_a_deep_tree(file):
    (tree,) = read_trees(file("(1 " * 100_000 + "(2 end)" + ")" * 100_000))
    assert tree == [Node("end", "2"), *[Node(None, "1", 1)] * 100_000]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(2 (2 a) (2 b)\n(2 c)", r"the tree that starts here lacks a '\)'"),
        ("(2 a))", r"expected '\(' to start a tree .*, got '\)'"),
        ("plain words", r"expected '\(' to start a tree .*, got 'plain'"),
        ("(2 ((2 a)))", r"expected a label after '\(', got '\('"),
        ("((2 a) (2 b))", r"expected '\)' to close a bracket that has no label, got '\('"),
        ("((_ a))", "expected a whole number as the root's label, got '_'"),
        ("(_ a)", "expected a whole number as the root's label, got '_'"),
        ("(2 (NP a))", "expected a whole number or '_' as a label, got 'NP'"),
        ("(2)", "expected a word or a subtree"),
        ("(2 a b)", r"expected '\)' after the word 'a', got 'b'"),
        ("(2 (2 a) b)", "expected .* after a subtree, got 'b'"),
    ],
)
def test_a_malformed_tree_names_its_line(file, line, message):
    with pytest.raises(RelayError, match=f"data:3: {message}"):
        read_trees(file(f"(2 fine)\r\n\r\n{line}\r\n"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2\tcut\tshort", "expected the 10 columns of CoNLL-U, got 3"),
        (row("3", "gap", "X"), "expected the word ID 2 or 1, got '3'"),
        (row("2", "untagged"), "expected a tag in column 4, got '_'"),
        (row("2", "", "X"), "expected a word in column 2"),
    ],
)
def test_malformed_conllu_names_its_line(file, line, message):
    with pytest.raises(RelayError, match=f"data:3: {message}"):
        read_conllu(file("# comment\n" + row("1", "fine", "ADJ") + line))


@pytest.mark.parametrize("read", [read_trees, read_conllu])
def test_an_empty_file_is_refused(file, read):
    with pytest.raises(RelayError, match="data:1: expected at least one"):
        read(file("\n"))


def test_input_for_prediction_needs_no_labels():
    words = [[Node("1", None), Node("dog", None)]]
    assert parse_sentences("1 dog\n", "text") == words
    assert parse_sentences("# id\n" + row("1", "1") + row("2", "dog"), "text") == words
    tree = [Node("dog", None), Node(None, None, 1)]
    assert parse_trees("(NP (NN dog))", "text", labelled=False) == [tree]


def test_generated_trees_are_labelled_by_their_values():
    rng, operators = np.random.default_rng(0), {"max": max, "min": min, "flip": lambda x: 9 - x[0]}
    for _ in range(50):
        stack = []
        for word, label, children in generated.list_operations(rng):
            if children:
                operator, *operands = stack[-children:]
                stack[-children:] = [operators[operator](operands)]
            else:
                stack.append(int(word) if word.isdigit() else word)
            assert label == (None if word in operators else str(stack[-1]))
        assert len(stack) == 1


def test_the_penn_treebanks_outer_bracket(file):
    assert read_trees(file("( (1 dull) )\n((1 dull))")) == [TREE_NODES[1]] * 2
    cat, stop = Node("cat", None), Node(".", None)
    assert parse_trees("( (S (N cat)) )\n( (N cat)\n  (. .) )", "text", labelled=False) == [
        [cat, Node(None, None, 1)],
        [cat, stop, Node(None, None, 2)],
    ]


def test_gzipped_files(tmp_path):
    path, packed = tmp_path / "data", gzip.compress(TREES.encode("utf-16"))
    path.write_bytes(packed)
    assert read_trees(path) == TREE_NODES
    for damaged in packed[:-9], packed[:12] + b"\xff" * 4 + packed[16:]:
        path.write_bytes(damaged)
        with pytest.raises(RelayError, match="data: its gzip data is damaged"):
            read_trees(path)


FULL_ROW = "1\tHe\the\tPRON\tPRP\tCase=Nom\t0\troot\t0:root\tSpaceAfter=No\n"


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        (FULL_ROW, ["He"]),
        (FULL_ROW.replace("\t", "  "), ["He"]),
        ("1 put a _ where the word is not known", None),
        ("1 4 1 5 9 2 6 5 3 5\n2 7 1 8 2 8 1 8 2 8", None),
        ("# 1 is best\n#tags are words\n\n( so are brackets )", None),
        ("one\ntwo", None),
        ("a b\n\nc d\n\ne f", None),
    ],
)
def test_the_whole_input_decides_the_format(text, sentences):
    found = [" ".join(node.word for node in nodes) for nodes in parse_sentences(text, "in")]
    assert found == (sentences or [line for line in text.splitlines() if line])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a note\nplain words\n" + FULL_ROW, "3: this looks like a row"),
        (FULL_ROW + "2\tcut\tshort", "1: this looks like a row"),
        ("1 He _ PRON _ _ 0 _ _", "1: this looks like a row"),
        ("# text = He sat\n", "1: this looks like a comment"),
        ("fine\nHe\tPRON", "2: this line has columns"),
        ("1 He PRON\n2 sat VERB", "1: these look like columns"),
        ("He PRP B-NP\nsat VBD B-VP\n\nGo VB B-VP", "1: these look like columns"),
        ("He\nsat\n\nGo", "1: these look like columns"),
        ("( (S (N He) (V sat)) )", "1: this looks like a bracketed tree"),
    ],
)
def test_input_of_a_doubtful_format_is_refused(text, message):
    with pytest.raises(RelayError, match=f"in:{message}.*--format"):
        parse_sentences(text, "in")


def dependencies(heads, comment="# label = good\n"):
    rows = (row(str(n), "abcdef"[n - 1], head=head) for n, head in enumerate(heads.split(), 1))
    return comment + "".join(rows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dependency_trees(file, layout):
    text = dependencies("2 3 0 3") + "\n" + dependencies("0", "# text = a\n#sentiment=0\n")
    assert read_dependency_trees(file(LAYOUTS[layout](text))) == [
        [Node("a", None), Node("b", None, 1), Node("d", None), Node("c", "good", 2)],
        [Node("a", "0")],
    ]


@pytest.mark.parametrize(
    ("sentence", "message"),
    [
        (dependencies("0", ""), "3: expected a comment such as '# label = 3'"),
        (dependencies("0", "# label =\n"), "3: expected a label after '='"),
        (dependencies("0", "# label = 1\n# label = 2\n"), "4: expected one label"),
        (dependencies("0 3"), "5: expected a head from 0 to 2 in column 7, got '3'"),
        (dependencies("0 _"), "5: expected a head from 0 to 2 in column 7, got '_'"),
        (dependencies("0 0"), "5: expected one word with the head 0"),
        (dependencies("0 3 2"), "5: expected heads that lead from this word to 0"),
        (dependencies("1"), "4: expected heads that lead from this word to 0"),
    ],
)
def test_a_malformed_dependency_tree_names_its_line(file, sentence, message):
    with pytest.raises(RelayError, match=f"data:{message}"):
        read_dependency_trees(file(dependencies("0") + sentence))


def test_any_space_separates_plain_words_but_not_digits():
    (sentence,) = parse_sentences("pay\u00a010\u202f000\u3000yen 1 2", "in")
    assert [node.word for node in sentence] == ["pay", "10\u202f000", "yen", "1", "2"]
