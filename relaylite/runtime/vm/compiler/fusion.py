"""Joins each chain of elementwise calls into one instruction.

A chain costs one deferred node instead of many, and runs block by block, so that large tensors
make one trip through memory. Its steps are the ordinary kernels, so it needs no compile, and it
rounds exactly as its parts would.

A call joins its only reader. Sums that may accumulate a product or a scatter stay apart: alone,
they add in place and batch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from relaylite.ir.types import TensorType
from relaylite.ops import terms
from relaylite.ops.registry import attributes, result_type
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction, Operand, Routine
from relaylite.runtime.vm.kernels.formulas import can_emit
from relaylite.runtime.vm.plans.sites import Member, OperatorSite, RegionSite

MAX_CHAIN = 12


def fuse_chains(routines: Sequence[Routine]) -> None:
    arms = list(_arms(routines))
    reads = Counter(x for arm in arms for step in arm.instructions for x in step.inputs)
    sites: dict[tuple[Member, ...], RegionSite] = {}
    for arm in arms:
        chains = _find_chains(arm, reads)
        joined = {member for chain in chains.values() for member in chain[:-1]}
        arm.instructions = [step for step in arm.instructions if step not in joined]
        for last, chain in chains.items():
            if len(chain) > 1:
                _replace(last, chain, sites)


def _arms(routines: Sequence[Routine]) -> Iterator[Arm]:
    waiting = [routine.body for routine in routines]
    while waiting:
        yield (arm := waiting.pop())
        for instruction in arm.instructions:
            waiting += instruction.arms
            if isinstance(instruction.detail, Routine):
                waiting.append(instruction.detail.body)


def _find_chains(arm: Arm, reads: Counter[Operand]) -> dict[Instruction, list[Instruction]]:
    """The members of each chain, in order, by its last one."""
    chains: dict[Instruction, list[Instruction]] = {}
    makers: dict[Operand, Instruction] = {}
    for instruction in arm.instructions:
        if instruction.arms or instruction.opcode == op.CALL:
            makers.clear()  # waiting until after it would keep operands alive meanwhile
        if instruction.opcode != op.APPLY:
            continue
        feeders = [makers[x] for x in instruction.inputs if x in makers]
        makers[instruction.outputs[0]] = instruction
        is_sum = instruction.detail.name == "add"
        if not _is_flat(instruction.detail):
            continue
        if is_sum and any(feeder.detail.op.facts.accumulates for feeder in feeders):
            continue
        chain: list[Instruction] = []
        for feeder in feeders:
            members = chains.get(feeder, ())
            if (
                0 < len(members) < MAX_CHAIN - len(chain)
                and reads[feeder.outputs[0]] == feeders.count(feeder)
                and _shape(feeder.detail) == _shape(instruction.detail)
                and not (is_sum and len(members) == 1 and feeder.detail.name == "add")
            ):
                chain += chains.pop(feeder)
        chains[instruction] = [*chain, instruction]
    return chains


def _shape(site: OperatorSite) -> Any:
    return max((t.shape for t in site.types if isinstance(t, TensorType)), key=len)


def _is_flat(site: OperatorSite) -> bool:
    """Whether the call has a kernel, and each operand is a scalar or has the result's shape."""
    types = [t for t in site.types if isinstance(t, TensorType)]
    return (
        0 < len(types) == len(site.types)
        and site.op.facts.formula is not None
        and _has_kernel(site, types)
        and all(t.shape in ((), _shape(site)) for t in types)
    )


def _has_kernel(site: OperatorSite, types: list[TensorType]) -> bool:
    result = result_type(site.op, types, site.attrs)
    assert isinstance(result, TensorType)
    operands = terms.operands_of([t.dtype for t in types])
    return can_emit(terms.term_of(site.op, operands, result.dtype, attributes(site.op, site.attrs)))


def _replace(
    last: Instruction, chain: list[Instruction], sites: dict[tuple[Member, ...], RegionSite]
) -> None:
    sources: dict[Operand, int] = {member.outputs[0]: ~n for n, member in enumerate(chain)}
    inputs = list(dict.fromkeys(x for member in chain for x in member.inputs if x not in sources))
    sources.update({operand: n for n, operand in enumerate(inputs)})
    steps = tuple(Member(step.detail, tuple(sources[x] for x in step.inputs)) for step in chain)
    if steps not in sites:
        sites[steps] = RegionSite(steps, [len(steps) - 1])
    last.inputs, last.detail = inputs, sites[steps]
    last.removable = all(member.removable for member in chain)
