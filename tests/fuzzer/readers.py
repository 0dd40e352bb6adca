"""Every reader of files, with sound samples to damage and the form of its messages."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from fuzzer.mutations import damage_bytes, damage_json, damage_member, damage_tokens
from fuzzer.programs import generate
from fuzzer.sites import SEED_BYTES, TAPE_BYTES
from relaylite import formats
from relaylite.infer import infer_module
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.models.runs import load_run, save_run
from relaylite.models.tasks import TASKS
from relaylite.models.training import start_run
from relaylite.models.treebanks import parse_trees, read_conllu, read_trees

_STORED = Path(__file__).parents[1] / "formats" / "stored"
_TREES = "(3 (2 A) (4 (_ (2 very) (3 naïve)) (2 film)))\n(0 (1 -LRB-) (0 dull))\n"
_CONLLU = """# text = We can't.
1\tWe\twe\tPRON\t_\t_\t2\tnsubj\t_\t_
2-3\tcan't\t_\t_\t_\t_\t_\t_\t_\t_
2\tca\tcan\tAUX\t_\tVerbForm=Fin\t0\troot\t_\t_
3\tn't\tnot\tPART\t_\t_\t2\tadvmod\t_\tSpaceAfter=No

1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_
"""


@dataclass(frozen=True)
class Reader:
    """`place` is what a refusal must start with, after the name of the file."""

    read: Callable
    samples: Callable[[], list[bytes]]
    damages: Sequence[Callable]
    place: str
    weight: int


@cache
def _small_programs():
    rng = Random(0)
    cuts = (rng.choices([0, 1], [1, 3], k=TAPE_BYTES - SEED_BYTES) for _ in range(120))
    modules = [generate(rng.randbytes(SEED_BYTES) + bytes(cut)).mod for cut in cuts]
    return [mod for mod in modules if len(str(mod)) < 1200]


def _texts():
    versions = ["0.0.5", "0.0.5", "0.0.4"]
    texts = [formats.astext(mod, version=v) for mod in _small_programs() for v in versions]
    return [text.encode() for text in texts] + _stored("*.rly") * 10


def _documents():
    return [formats.save_json(mod).encode() for mod in _small_programs()] + _stored("*.json") * 5


def _stored(pattern):
    return [path.read_bytes() for path in sorted(_STORED.glob(pattern))]


def _runs():
    settings = replace(TASKS["treelstm"].settings, input_size=2, memory_size=2)
    with TemporaryDirectory() as folder:
        path = Path(folder, "sound.run")
        save_run(start_run("treelstm", parse_trees(_TREES, "trees"), settings), path)
        return [path.read_bytes()]


def _load_json(path):
    """Whatever loads must be a program that inference can at least refuse in good order."""
    mod = formats.load_module(path)
    with suppress(DiagnosticError):
        infer_module(mod)
    return mod


_TEXTUAL = [damage_tokens, damage_tokens, damage_bytes]
_TOP_LEVEL = "top level|root|nodes|attrs|b64ndarrays|type_definitions|[a-z_ ]*version"
_IN_JSON = rf":\d+:\d+: |: (bad JSON at line \d+|node \d+|{_TOP_LEVEL})"
READERS = {
    "rly": Reader(formats.load_module, cache(_texts), _TEXTUAL, r":\d+:\d+: ", 30),
    "json": Reader(_load_json, cache(_documents), [*[damage_json] * 3, damage_bytes], _IN_JSON, 20),
    "params": Reader(
        formats.load_params, lambda: _stored("*.params"), [damage_bytes], r": byte \d+: ", 15
    ),
    "trees": Reader(read_trees, lambda: [_TREES.encode()], _TEXTUAL, r":\d+:", 15),
    "conllu": Reader(read_conllu, lambda: [_CONLLU.encode()], _TEXTUAL, r":\d+:", 15),
    "run": Reader(load_run, cache(_runs), [damage_member, damage_member, damage_bytes], ": ", 5),
}


def kind_of(seed):
    return Random(seed).choices(list(READERS), [reader.weight for reader in READERS.values()])[0]


def check_damaged_file(kind, seed, folder):
    """Write one damaged file, which stays in `folder`, and read it. Say what became of it."""
    reader, random = READERS[kind], Random(f"{kind} {seed}")
    data, damage = random.choice(reader.samples()), random.choice(reader.damages)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        data = damage(random, data)
    path = Path(folder, f"damaged.{kind}")
    path.write_bytes(data)
    try:
        reader.read(path)
    except RelayError as refusal:
        is_placed = re.match(f"{re.escape(str(path))}({reader.place})", str(refusal))
        assert is_placed, f"a refusal without a place: {refusal}"
        return "refused"
    return "read"
