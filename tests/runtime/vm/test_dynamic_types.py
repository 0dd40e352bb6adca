"""A `?` size that passes for a static one is checked, wherever that is, and no other value is."""

import numpy as np
import pytest
from helpers.vm_checks import HEADER, LIST, load, tensor

import relaylite as relay
from relaylite.runtime.vm.compiler.dynamic_types import checked_types

ANY, THREE = tensor("?"), tensor(3)
HELPERS = f"""{LIST}
type Box {{ Box({THREE}) }}
def @size(%x: {THREE}) -> int32 {{ 3 }}
def @same[A](%x: A) -> A {{ %x }}
def @loose(%x: {ANY}) -> {ANY} {{ %x }}
def @exact(%x: {ANY}) -> {THREE} {{ %x }}
def @first(%xs: List[{THREE}]) -> int32 {{ match? (%xs) {{ Cons(%x, _) => 3 }} }}
def @given(%f: fn ({ANY}) -> {THREE}, %x: {ANY}) -> int32 {{ let %y = %f(%x); 3 }}
"""


@pytest.mark.parametrize(
    "body",
    [
        f"let %y: {THREE} = %x; 3",
        "@size(%x)",
        "@size(@same(%x))",
        "let %y = @exact(%x); 3",
        f"let %f = fn (%y: {THREE}) {{ 3 }}; %f(%x)",
        "match (Box(%x)) { Box(%y) => 3 }",
        f"let %xs: List[{ANY}] = Cons(%x, Nil); @first(%xs)",
        f"match? (Cons(%x, Nil)) {{ Cons(%y: {THREE}, _) => 3 }}",
        f"let %pair: ({THREE}, int32) = (%x, 1); let %y = %pair.0; 3",
        'let %r = ref(zeros(shape=[3], dtype="float32")); ref_write(%r, %x); 3',
        "@given(@loose, %x)",
        "@given(@same, %x)",
    ],
)
def test_another_size_is_refused(body):
    mod = relay.parse(f"{HEADER}{HELPERS} def @main(%x: {ANY}) {{ {body} }}")
    mod = relay.transform.RemoveUnusedFunctions()(mod)
    for function in load(mod, "reference"), load(mod):
        assert int(function(np.ones(3, "float32"))) == 3
        with pytest.raises(relay.ExecutionError, match=r"expected Tensor\[\(3\).*got Tensor\[\(4"):
            function(np.ones(4, "float32"))


def test_sizes_that_never_meet_are_not_checked():
    mod = relay.parse(
        f"""{HEADER}{HELPERS}
        def @main(%x: {ANY}, %y: {THREE}) {{ (@same(@loose(%x)), @first(Cons(%y, Nil))) }}"""
    )
    mod = relay.transform.InferType()(relay.transform.RemoveUnusedFunctions()(mod))
    assert not checked_types(mod["main"], mod)
