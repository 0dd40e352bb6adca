"""Runs every benchmark, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "speed",
    "plain_python",
    "structured",
    "threads_and_shapes",
    "vision",
    "treebank_epoch",
    "embedding_step",
    "indexed_updates",
    "cluster_step",
    "after_passes",
    "scalar_gradients",
    "call_cost",
    "startup",
    "growth",
    "checkpoint_memory",
    "relax_checkpoint_memory",
    "stage_scaling",
)

for name in NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
