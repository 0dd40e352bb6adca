"""What the architecture says of the source as a whole."""

import ast
import configparser
import importlib
import pickle
from pathlib import Path

import pytest

import relaylite
from relaylite import _moved

ROOT = Path(__file__).parents[1]
SOURCES = [
    path for top in ("relaylite", "passes", "prelude") for path in (ROOT / top).rglob("*.py")
]


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg", "utf-8")
    folders = {path.parent.relative_to(ROOT).parts for path in SOURCES}
    packages = {"relaylite." + ".".join(parts).removeprefix("relaylite.") for parts in folders}
    listed = set(config["options"]["packages"].split())
    assert listed == packages - {"relaylite.relaylite"} | {"relaylite"}


def test_one_module_writes_known_types():
    def writes(node):
        is_field = isinstance(node, ast.Attribute) and node.attr == "known_type"
        return is_field and isinstance(node.ctx, ast.Store)

    texts = {path: path.read_text("utf-8") for path in SOURCES}
    mentions = (path for path, text in texts.items() if "known_type" in text)
    writers = [path for path in mentions if any(map(writes, ast.walk(ast.parse(texts[path]))))]
    assert writers == [ROOT / "relaylite/ir/expr.py"]


@pytest.mark.parametrize("old", _moved.MODULES)
def test_a_released_path_gives_the_moved_module(old):
    module = importlib.import_module(old)
    assert module is importlib.import_module(_moved.MODULES[old])
    assert module.__name__ == module.__spec__.name == _moved.MODULES[old]


def test_a_pickle_may_name_a_released_path():
    assert pickle.loads(b"crelaylite.data\nData\n.") is relaylite.Data


def test_the_idle_passes_stay_where_they_were_released():
    for face in (relaylite.passes, relaylite.transform):
        assert "FuseOps" in face.__all__
        assert face.FuseOps().info.name == face.pass_named("FuseOps").info.name == "FuseOps"
