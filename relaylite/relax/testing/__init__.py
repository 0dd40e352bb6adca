"""Helpers for building Relax programs."""

from relaylite.relax.testing import nn

__all__ = ["nn"]
