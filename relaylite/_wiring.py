"""Connects the node methods in `ir.hooks` to the later layers that implement them."""

import importlib
from collections.abc import Callable
from typing import Any

from relaylite.ir import hooks


def _on_first_use(module: str, name: str) -> Callable[..., Any]:
    def forward(*args: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(f"relaylite.{module}"), name)(*args, **options)

    return forward


hooks.astext = _on_first_use("formats", "astext")
hooks.to_text = _on_first_use("formats", "to_text")
hooks.save_json = _on_first_use("formats", "save_json")
hooks.load_json = _on_first_use("formats", "load_json")
hooks.types_equal = _on_first_use("ir.equality", "structural_equal")
hooks.infer_local = _on_first_use("infer", "infer_local")
hooks.import_from_std = _on_first_use("prelude", "import_from_std")
hooks.to_svg = _on_first_use("views.drawing", "notebook_svg")
hooks.time_evaluator = _on_first_use("compat.timing", "time_evaluator")
