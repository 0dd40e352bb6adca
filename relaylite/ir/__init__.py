"""The IR: nodes, types, tensors, modules, and the ways to walk, compare and analyse them."""
