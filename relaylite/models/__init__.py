"""Layers, optimizers, treebank readers, and the TreeLSTM and BiLSTM trainers."""

from relaylite.models.layers import (
    BiLSTM,
    ChildSumCell,
    Embedding,
    Linear,
    LSTMEncoder,
    TreeLSTM,
    cross_entropy,
    first,
    second,
)
from relaylite.models.network import Network, lam, let
from relaylite.models.optimizers import SGD, Adagrad, Adam, Optimizer
from relaylite.models.treebanks import Node, read_conllu, read_dependency_trees, read_trees

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "BiLSTM",
    "ChildSumCell",
    "Embedding",
    "LSTMEncoder",
    "Linear",
    "Network",
    "Node",
    "Optimizer",
    "TreeLSTM",
    "cross_entropy",
    "first",
    "lam",
    "let",
    "read_conllu",
    "read_dependency_trees",
    "read_trees",
    "second",
]
