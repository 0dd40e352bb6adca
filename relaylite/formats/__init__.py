"""Programs and weights as text, JSON and `.params` files."""

from relaylite.formats.drafts import write_atomically
from relaylite.formats.files import (
    decode_text,
    load_module,
    load_params,
    read_bytes,
    read_text,
    save_module,
    save_params,
)
from relaylite.formats.json_reader import load_json
from relaylite.formats.json_writer import save_json
from relaylite.formats.limiting import limits
from relaylite.formats.parser import annotate_spans, fromtext, parse, parse_expr
from relaylite.formats.printer import astext, to_text
from relaylite.formats.tensors import load_param_dict, save_param_dict

__all__ = [
    "annotate_spans",
    "astext",
    "decode_text",
    "fromtext",
    "limits",
    "load_json",
    "load_module",
    "load_param_dict",
    "load_params",
    "parse",
    "parse_expr",
    "read_bytes",
    "read_text",
    "save_json",
    "save_module",
    "save_param_dict",
    "save_params",
    "to_text",
    "write_atomically",
]
