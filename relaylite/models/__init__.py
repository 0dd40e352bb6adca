"""Layers, optimizers, readers of treebanks and word vectors, and training on a cluster."""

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
from relaylite.models.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer
from relaylite.models.parallel import DataParallel
from relaylite.models.schedules import cosine_schedule, linear_schedule
from relaylite.models.treebanks import Node, read_conllu, read_dependency_trees, read_trees
from relaylite.models.vectors import read_vectors

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "BiLSTM",
    "ChildSumCell",
    "DataParallel",
    "Embedding",
    "LSTMEncoder",
    "Linear",
    "Network",
    "Node",
    "Optimizer",
    "TreeLSTM",
    "cosine_schedule",
    "cross_entropy",
    "first",
    "lam",
    "let",
    "linear_schedule",
    "read_conllu",
    "read_dependency_trees",
    "read_trees",
    "read_vectors",
    "second",
]
