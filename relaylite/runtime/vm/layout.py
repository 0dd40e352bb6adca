"""The memory layout that Python and the native code share. Offsets count 64-bit words.

A *value* is one word: an *immediate* scalar if it is odd, and otherwise the address of an object.
Values describe themselves, so polymorphic code runs as it is, without specialisation.

Note [Immediates]
The low bits of an immediate are the *mark* of its dtype.

    int32, float32, bool    32 bits of value | zeros | ..001
    int64                   61 bits of value | 101
    float64                 its bits, biased and rotated, which end in 11
    a short float64         its upper 32 bits | zeros | 100001

A float64 has no bits to spare, so its mark is two bits of its own exponent, which are the same for
every magnitude from 1e-96 to 1e57. Zero, infinity and NaN are *short*: their lower half is zero.
Any scalar may also be an ordinary tensor, and one that does not fit has to be.
"""

from itertools import count
from typing import Any

WORD = 8


class Record:
    """Hands out the offsets of a record's fields, and counts its words."""

    def __init__(self, words: int = 0) -> None:
        self.words = words

    def field(self, words: int = 1) -> int:
        self.words += words
        return self.words - words


# Marks of immediates. NOTHING fills an empty field.
NOTHING, INT32_MARK, FLOAT32_MARK, BOOL_MARK = 1, 9, 17, 25
FLOAT64_MARK, SHORT_FLOAT64_MARK, INT64_MARK = 0b11, 0b100001, 0b101
MARK_MASK = 31
MARKS = {
    "int32": INT32_MARK,
    "float32": FLOAT32_MARK,
    "bool": BOOL_MARK,
    "int64": INT64_MARK,
    "float64": FLOAT64_MARK,
}
INT64_SHIFT = 3
FLOAT64_BIAS, FLOAT64_ROTATION = 832 << 52, 3

# An operand in the code is a value, or else even: a register's byte offset with these low bits.
IN_REGISTER, LAST_USE = 2, 4

# Every object starts with this header. Constants and arguments are IMMORTAL: they are never
# counted or written, so threads can share them.
_object = Record()
REFERENCES = _object.field()
FIELD_COUNT = _object.field()
TAG = _object.field()
FIELDS = _object.words
IMMORTAL = -1
# A positive tag is a constructor's. One below TENSOR_TAG is minus the address of a closure's code.
TUPLE_TAG, REF_TAG, TENSOR_TAG = 0, -1, -2

# A tensor is dense and C-ordered. While it has a PLAN it is *pending*, or a *node*, and its fields
# are its operands. A ready tensor whose first field is not NOTHING is a view of that field; any
# other owns its DATA.
_tensor = Record(_object.words)
SHAPE = _tensor.field()
DATA = _tensor.field()
PLAN = _tensor.field()
SLOT = _tensor.field()  # a node's place in PENDING
OPERANDS = _tensor.words


def tensor_words(shape_address: Any, data: Any) -> list[Any]:
    """An immortal tensor over someone else's data."""
    return [IMMORTAL, 1, TENSOR_TAG, shape_address, data, 0, 0, NOTHING]


# A shape, dtype included, is represented by the one immortal all-zero tensor that has it. So
# comparing shapes compares addresses, and a tensor is known to be zero if it is its own shape.
_shape = Record(_tensor.words + 1)
BYTES = _shape.field()
ELEMENTS = _shape.field()
MARK = _shape.field()  # of the immediates that have this shape, or 0
DIMS = _shape.words  # one word for each axis

# An *entry* leads from a function's bytecode into machine code. See tier/entries.py.
ENTRY_RECORD = Record()
ENTRY_FUNCTION = ENTRY_RECORD.field()
ENTRY_TABLE = ENTRY_RECORD.field()
NEXT_ENTRY = ENTRY_RECORD.field()

# A site is an operator with its attributes. It keeps its plans in a hash table.
_site = Record()
SITE_TABLE = _site.field()
BY_VALUE_COUNT = _site.field()
BY_VALUE = _site.field()  # the positions of the operands whose data is part of a plan's key
_table = Record()
TABLE_MASK = _table.field()
TABLE_SLOTS = _table.words

# A plan says how to run a site on operands of particular shapes. plans/plan.py explains most of
# the fields. A set of operands has one bit for each.
_plan = Record()
KIND = _plan.field()
USED = _plan.field()  # whether it has been looked up lately
PARAMETERS = _plan.field()
RESULT = _plan.field()  # the shape of the first
READ_COUNT = _plan.field()
WORK = _plan.field()
GROWTH = _plan.field()  # the bytes that running it adds to the heap
ACCUMULATES = _plan.field()  # whether a node has an *addend* after its operands
STARTS_FROM = _plan.field()  # the field of a node that `out` holds at first, or -1
IS_SUM = _plan.field()
IS_SCALAR = _plan.field()  # whether its result can be an immediate
IS_KEPT = _plan.field()  # whether a node holds on to itself until it has run
FURTHER_COUNT = _plan.field()  # a node has its further results after its operands
FURTHER_RESULTS = _plan.field()  # their shapes
KERNEL = _plan.field()
PARTS = _plan.field()
OVERWRITES = _plan.field()
OFFSET = _plan.field()
SPARSE = _plan.field()
UNPICKS = _plan.field()
SWAPS_ROWS = _plan.field()
SWAPPED = _plan.field()
CALLS = _plan.field()  # counted only while profiling
NANOSECONDS = _plan.field()  # likewise
PLAN_KEY = _plan.words

_kinds = count()
BY_KERNEL = next(_kinds)  # see Note [The kernel interface] in kernels/simd.py
GUARD = next(_kinds)  # a kernel whose status is all that matters
VIEW = next(_kinds)
PICK = next(_kinds)  # see Note [Weights chosen by an index] in plans/indexing.py
OUTER_PRODUCT = next(_kinds)  # transpose(a) @ b, as in a weight's gradient: a sum of them is one
ROW_PRODUCT = next(_kinds)  # rows times a weight: those that share the weight are one
PRODUCT = next(_kinds)
COMPOSITE = next(_kinds)
BY_REFERENCE = next(_kinds)  # Python computes it
CONSTANT = next(_kinds)  # only a planner's answer: it leaves no step

# The PARAMETERS of a composite. Its lists hold operands as instructions do, or register numbers.
_composite = Record()
UNREAD_COUNT = _composite.field()
UNREAD = _composite.field()
LENGTH = _composite.field()
STEPS = _composite.field()
OUTPUT_COUNT = _composite.field()
OUTPUTS = _composite.field()
MAKES_TUPLE = _composite.field()
_step = Record()
STEP_PLAN = _step.field()
STEP_OPERANDS = _step.field()
STEP_TARGETS = _step.field()  # a register for each result, or -1 to drop it
STEP_WORDS = _step.words

# The line before a block of the heap
_block = Record(-64 // WORD)
BLOCK_RAW = _block.field()  # what `malloc` gave
BLOCK_PREVIOUS = _block.field()
BLOCK_NEXT = _block.field()
BLOCK_CLASS = _block.field()  # or 0 if it is not to be reused
BLOCK_BYTES = _block.field()

# The PARAMETERS of a product of [M, K] by [K, N]
_product = Record()
M = _product.field()
N = _product.field()
K = _product.field()
ITEM_BYTES = _product.field()
STRIDE = _product.field()  # for its job
FEW_ROWS = _product.field()  # the most for which FEW_ROWS_KERNEL beats the plan's KERNEL
FEW_ROWS_KERNEL = _product.field()
ADD_KERNEL = _product.field()
PANEL_BYTES = _product.field()  # of its weight as panels, or 0 if those are not worth keeping

# What a product kernel is given. Each pair is the addresses of a row of JOB_K elements and of one
# of JOB_N: an input and an output, or the two factors of an outer product.
JOB = Record()
JOB_PAIRS = JOB.field()
JOB_COUNT = JOB.field()
JOB_N = JOB.field()
JOB_K = JOB.field()
JOB_MATRIX = JOB.field()  # the weight, or the sum of the outer products
JOB_STRIDE = JOB.field()  # bytes between its rows
JOB_ACCUMULATES = JOB.field()
JOB_PANELS = JOB.field()  # where the weight is to be kept as panels, or 0
JOB_HAS_PANELS = JOB.field()  # whether it is there already
JOB_BACKWARDS = JOB.field()  # whether to read the weight from its end

# A call of a kernel, for the pool of threads whose function to run one is at POOL_SPREAD
POOL_SPREAD = 0
_task = Record()
TASK_KERNEL = _task.field()
TASK_OUT = _task.field()
TASK_OPERANDS = _task.field()
TASK_PARAMETERS = _task.field()
TASK_PARTS = _task.field()
TASK_WORK = _task.field()

# Why the loop returned
_statuses = count(1)
RUNNING = 0
FINISHED = next(_statuses)
PAUSED = next(_statuses)
NEEDS_PYTHON = next(_statuses)
NO_MATCH = next(_statuses)
OUT_OF_MEMORY = next(_statuses)
OUT_OF_STACK = next(_statuses)
REFUSED = next(_statuses)  # by the guard at FAILED
SAMPLED = next(_statuses)  # the function at PC is one in every CALLS_PER_SAMPLE
BAD_INDEX = next(_statuses)  # VALUE is out of range for an axis of the size EXPECTED
BAD_SHAPE = next(_statuses)  # VALUE is not the shape EXPECTED
RAISED = next(_statuses)  # see Note [Calling back] in native/services.py
CALLS_PER_SAMPLE = 8191  # a prime, so that it keeps in step with no loop

# What Python can ask of the native code
_requests = count()
START = next(_requests)
RESUME = next(_requests)
ISSUE = next(_requests)
FLUSH = next(_requests)
RELEASE = next(_requests)
NEW_TENSOR = next(_requests)
NEW_RECORD = next(_requests)
DETACH = next(_requests)
GIVE_BACK = next(_requests)
RESET = next(_requests)
DISMANTLE = next(_requests)
# What only compiled functions ask
APPLY = next(_requests)
DESTROY = next(_requests)
UNSHARE = next(_requests)
GROW_STACK = next(_requests)
PAUSE = next(_requests)

# Deferred work is run when it reaches any of these, which keeps long loops flat and responsive.
MAX_PENDING = 1 << 15
MAX_SOURCES = 6 * MAX_PENDING
MAX_PENDING_BYTES = 48 << 20
MAX_PENDING_WORK = 1 << 30

#: A buffer above this size is a block of its own, which a result can take away uncopied.
SMALL_BYTES = 32 << 10
SCRATCH_BYTES = 512 << 10
MAX_OPERANDS = 1 << 15
RETURNED_SLOTS = 32
FIRST_COLLECTION_BYTES = 16 << 20
NEVER = 1 << 62
BATCH_ROWS = 512
#: Each further thread needs this much work to be worth its while.
SHARED_WORK = 1 << 19
MAX_GROUP_BITS = 63

OBJECT_CLASSES, BUFFER_CLASSES = 34, 512

# The machine: all the state of one running call.
MACHINE = Record()
STATUS = MACHINE.field()
PC = MACHINE.field()
FRAME = MACHINE.field()
VALUE = MACHINE.field()  # the result, when FINISHED
FAILED = MACHINE.field()  # a node
FUEL = MACHINE.field()
STACK = MACHINE.field()
STACK_END = MACHINE.field()
SCALAR_SHAPES = MACHINE.field(MARK_MASK + 1)  # the shape of an immediate, by its low bits
UNSAMPLED_CALLS = MACHINE.field()
EXPECTED = MACHINE.field()

CALLBACK = MACHINE.field()  # a Python object
EXCEPTION = MACHINE.field(3)
TAKE_GIL = MACHINE.field()
GIVE_GIL = MACHINE.field()
CALL_OBJECT = MACHINE.field()
DROP_OBJECT = MACHINE.field()
FETCH_EXCEPTION = MACHINE.field()
#: A field that holds the address of a function of Python's C interface -> its name
PYTHON_FUNCTIONS = {
    TAKE_GIL: "PyGILState_Ensure",
    GIVE_GIL: "PyGILState_Release",
    CALL_OBJECT: "PyObject_CallObject",
    DROP_OBJECT: "Py_DecRef",
    FETCH_EXCEPTION: "PyErr_Fetch",
}

BATCHING = MACHINE.field()
PROFILING = MACHINE.field()
STACK_LIMIT = MACHINE.field()
MEMORY_LIMIT = MACHINE.field()

HEAP_BYTES = MACHINE.field()
CACHED_BYTES = MACHINE.field()
TENSOR_BYTES = MACHINE.field()
PEAK_TENSOR_BYTES = MACHINE.field()
BLOCKS = MACHINE.field()
_chunk = Record()
CURSOR = _chunk.field()
END = _chunk.field()
OBJECT_CHUNK = MACHINE.field(_chunk.words)
TENSOR_CHUNK = MACHINE.field(_chunk.words)
BUFFER_CHUNK = MACHINE.field(_chunk.words)
RETURNED = MACHINE.field()  # slots, shared by all machines, for blocks that results are done with
CELL_SLABS = MACHINE.field()
CELL_COUNT = MACHINE.field()
COLLECT_AT_BYTES = MACHINE.field()
COLLECT_AT_CELLS = MACHINE.field()

POOL = MACHINE.field()  # or 0
CURRENT_TASK = MACHINE.field(_task.words)
CURRENT_JOB = MACHINE.field(JOB.words)

KEY_LENGTH = MACHINE.field()  # of the plan that `find_plan` missed, or -1 if none is wanted
KEY_CODE = MACHINE.field()
SCALAR = MACHINE.field()  # where a kernel puts a result that will be an immediate

PENDING_COUNT = MACHINE.field()
SOURCE_COUNT = MACHINE.field()
PENDING_PRODUCTS = MACHINE.field()
LAST_GATHERED = MACHINE.field()  # the last slot whose node gains by waiting
PENDING_GUARDS = MACHINE.field()
PENDING_AT_PAUSE = MACHINE.field()
PENDING_BYTES = MACHINE.field()
PENDING_WORK = MACHINE.field()
SETTLED_BYTES = MACHINE.field()  # TENSOR_BYTES after the last flush
BACKWARDS = MACHINE.field()  # the direction of the next pass over a weight

#: A field that holds the address of a working array -> the words in that array
WORKSPACE: dict[int, int] = {}


def _array(words: int) -> int:
    field = MACHINE.field()
    WORKSPACE[field] = words
    return field


# By slot. The scheduler reads these compact arrays instead of the nodes.
PENDING = _array(MAX_PENDING)  # the node, or 0 if it has been dropped
KINDS = _array(MAX_PENDING)
SOURCES = _array(MAX_SOURCES)  # the slots of the nodes' pending operands, one node after another
SOURCES_END = _array(MAX_PENDING)
CHAIN_ROWS = _array(MAX_PENDING)  # of an outer product and those that it absorbed
LEADERS = _array(MAX_PENDING)  # the first slot of its group
GROUP_BITS = _array(MAX_PENDING)  # of a leader
MEMBERS = _array(MAX_PENDING)  # of a leader: how many of its group have still to run
PANELS = _array(MAX_PENDING)  # of a leader: a buffer for JOB_PANELS, or 0
PICKING = _array(MAX_PENDING)  # of a leader: whether its group's weights are picks still to run
REACHES = _array(MAX_PENDING)  # the groups that it depends on
LEVELS = _array(MAX_PENDING)  # its stage in the upper half, and its level in the lower
TURNS = _array(MAX_PENDING)
HEADS = _array(MAX_PENDING)  # of a leader: its group's first slot in this turn
LINKS = _array(MAX_PENDING)  # the next slot of its group in this turn, or the one that it absorbed
# By group bit, or by stage
GROUP_REACHES = _array(MAX_GROUP_BITS)
GROUP_RANKS = _array(MAX_GROUP_BITS)
GROUP_STAGES = _array(MAX_GROUP_BITS)
STAGE_LEVELS = _array(MAX_GROUP_BITS + 1)
STAGE_STARTS = _array(MAX_GROUP_BITS + 1)

WEIGHTS = _array(4 * MAX_PENDING)  # a hash table of row products, by weight
TURN_ENDS = _array(4 * MAX_PENDING)
ORDER = _array(MAX_PENDING)  # the nodes, as they will run
KEY = _array(MAX_OPERANDS + 2)
REGISTERS = _array(MAX_OPERANDS)  # of a composite
STEP_VALUES = _array(MAX_OPERANDS)  # the operands of one of its steps
ADDRESSES = _array(MAX_OPERANDS)  # of the data of a kernel's operands
PAYLOADS = _array(MAX_OPERANDS)  # the data of those that are immediates
PAIRS = _array(2 * BATCH_ROWS)
SCRATCH = _array(SCRATCH_BYTES // WORD)

FREE_OBJECTS = MACHINE.field(OBJECT_CLASSES)
FREE_BUFFERS = MACHINE.field(BUFFER_CLASSES)
