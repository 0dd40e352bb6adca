"""Training in Relax: losses and optimizers as functions, and passes that join them to a model."""

from relaylite.relax.training import loss, optimizer
from relaylite.relax.training.passes import AppendLoss, SetupTrainer
from relaylite.relax.training.trainer import Trainer

__all__ = ["AppendLoss", "SetupTrainer", "Trainer", "loss", "optimizer"]
