"""Freeing a deep program must not overflow the native stack, which would end the process."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import gc, threading
from helpers.deep_programs import CHAINS, Subject

def build_and_drop():
    for name in ("plain lets", "operator calls", "ifs", "matches", "curried lambdas", "tuples"):
        Subject(CHAINS[name], 3000).typed
        gc.collect()
    print("freed")

threading.stack_size(128 * 1024)  # too small for 3000 nested deallocations
threading.Thread(target=build_and_drop).start()
"""


@pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="this Python frees even nested tuples 10,000 levels at once"
)
def test_deep_programs_and_types_are_freed_on_a_small_stack():
    tests = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tests, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "freed\n"), done.stderr
