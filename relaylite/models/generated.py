"""Small tasks that are made on the spot, and that no bag of words can solve."""

import numpy as np

from relaylite.models.treebanks import Example, Node

_DIGITS = 10


def list_operations(rng: np.random.Generator, depth: int = 3) -> Example:
    """A tree such as `(max 2 (flip 3) (min 8 5))`, with each operand labelled by its value.

    `flip` takes a digit from 9. The operator's name is a node's first, unlabelled child.
    """
    nodes: Example = []

    def expression(levels: int) -> int:
        if levels == 0 or (levels < depth and rng.random() < 0.5):
            value = int(rng.integers(_DIGITS))
            nodes.append(Node(str(value), str(value)))
            return value
        operator = ("max", "min", "flip")[rng.integers(3)]
        nodes.append(Node(operator, None))
        count = 1 if operator == "flip" else int(rng.integers(2, 4))
        operands = [expression(levels - 1) for _ in range(count)]
        results = {"max": max(operands), "min": min(operands), "flip": _DIGITS - 1 - operands[0]}
        nodes.append(Node(None, str(results[operator]), 1 + count))
        return results[operator]

    expression(depth)
    return nodes


def larger_neighbours(rng: np.random.Generator) -> Example:
    """Digits, each tagged by where a larger one stands: left, right, both or neither."""
    digits = rng.integers(_DIGITS, size=rng.integers(3, 11)).tolist()
    sentence = []
    for position, digit in enumerate(digits):
        left = any(other > digit for other in digits[:position])
        right = any(other > digit for other in digits[position + 1 :])
        sentence.append(Node(str(digit), ("neither", "right", "left", "both")[2 * left + right]))
    return sentence
