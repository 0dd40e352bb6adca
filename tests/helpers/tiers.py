"""Running a program on one tier of the VM, and holding the two tiers to the same bits."""

import os
from unittest import mock

import numpy as np


def on_tier(tier):
    """Programs that are built within this block run on that tier."""
    return mock.patch.dict(os.environ, RELAYLITE_TIER=tier)


def bits(array):
    """Which NaN an operator gives is up to the processor, so all count as one."""
    array = np.asarray(array)
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array).astype(array.dtype)
    return array.dtype.name, array.shape, array.tobytes()
