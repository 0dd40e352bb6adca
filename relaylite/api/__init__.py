"""Programs as Python functions over plain values: `compile`, `value_and_grad` and `Data`."""
