"""Passes between the normal forms: A-normal, basic-block, graph and continuation-passing."""
