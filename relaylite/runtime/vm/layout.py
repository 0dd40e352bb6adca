"""The memory layout that Python and the native code share. Offsets count 64-bit words.

A *value* is one word. An int32, float32 or bool scalar may be *immediate*: its bits are the
upper half, and the lower half is its odd mark. Any other value is the address of an object.
Values describe themselves, so polymorphic code runs as it is, without specialisation.
"""

WORD = 8

# Marks of immediates. NOTHING fills an empty field.
NOTHING, INT32_MARK, FLOAT32_MARK, BOOL_MARK = 1, 9, 17, 25
MARKS = {"int32": INT32_MARK, "float32": FLOAT32_MARK, "bool": BOOL_MARK}

# An operand in the code is a value, or a register's byte offset with these low bits.
IN_REGISTER, LAST_USE = 2, 4

# Every object starts with its reference count, its number of fields and its tag. Constants and
# arguments are IMMORTAL: they are never counted or written, so threads can share them.
REFERENCES, FIELD_COUNT, TAG, FIELDS = range(4)
IMMORTAL = -1
# A positive tag is a constructor's. One below TENSOR_TAG is minus the address of a closure's code.
TUPLE_TAG, REF_TAG, TENSOR_TAG = 0, -1, -2

# A tensor is dense and C-ordered. It is *pending* while it has a PLAN: its fields are then the
# operands, and SLOT is its place in the machine's list. A ready tensor whose first field is not
# NOTHING is a view of that field; any other owns its DATA.
SHAPE, DATA, PLAN, SLOT, OPERANDS = range(3, 8)
ADDEND = OPERANDS + 2  # what a product or a scatter adds its result to

# A shape, dtype included, is represented by the one immortal all-zero tensor that has it. So
# comparing shapes compares addresses, and a tensor is known to be zero if it is its own shape.
BYTES, ELEMENTS, MARK = range(OPERANDS, OPERANDS + 3)

# A site is an operator with its attributes. It caches plans in a table hashed by operand shapes.
SITE_SLOTS, SITE_PROBES = 16, 4

# A plan says how to run a site on operands of particular shapes.
(
    KIND,
    RESULT,  # the result's shape, or a CONSTANT plan's value
    IGNORED,  # the position of an operand that gives only its shape, or -1
    ZERO_RULE,
    EAGER,  # whether to run at once when the operands are ready
    WORK,  # roughly, multiply-adds
    CALLS,  # these two are counted only while profiling
    NANOSECONDS,
    KERNEL,
    ADD_KERNEL,
    RESHAPE,  # a VIEW plan that gives an operand of a sum the result's shape
    ITEM_BYTES,
    OFFSET,  # bytes into the first operand
    OUTER,  # the operand or result as three nested extents
    MIDDLE,
    INNER,
    LOOP_COUNT,  # MAP: the loops around the kernel, innermost first ...
    LOOPS,  # ... each an extent and three strides in bytes
    STEPS,  # MAP: bytes per element in each operand, 0 if it repeats one element
    _,
    _,
    INDEX_BYTES,
    INDEX_MODE,
    M,  # products: [M, K] times [K, N]
    N,
    K,
    LEFT_TRANSPOSED,
    RIGHT_TRANSPOSED,
    SWAPPED,  # whether the operands arrive right first
    GEMM,  # the BLAS routine
    ONE,  # the bits of 1.0
    PANEL_KERNEL,
    KERNEL_ROWS,  # the most rows for which KERNEL beats PANEL_KERNEL
    OPERAND_SHAPES,
) = range(34)
LOOP_WORDS = 4
# A CHAIN's LOOPS are its steps: a kernel, then three times a source and its bytes per element.
STEP_WORDS = 7

# Kinds of plan
PYTHON = 0  # leave the loop and call the NumPy reference
CONSTANT = 1
VIEW = 2
MAP = 3  # KERNEL(out, a, b, c, INNER, stride), elementwise
CHAIN = 4  # several MAP kernels, block by block
REDUCE = 5  # KERNEL(out, a, OUTER, MIDDLE, INNER)
CONCATENATE = 6
GATHER = 7
SCATTER = 8  # from here on, a kind has an ADDEND
OUTER_PRODUCT = 9  # transpose(a) @ b, as in a weight's gradient: a chain of them is one product
ROW_PRODUCT = 10  # a few rows times a weight: those that share the weight are one product
PRODUCT = 11

# What a known zero among the operands means
NO_RULE, ZERO_IF_FIRST, ZERO_IF_ANY, SUM, DIFFERENCE = range(5)
CLIP, WRAP, CHECK = range(3)

# Why the loop returned
RUNNING, FINISHED, PAUSED, NEEDS_PYTHON, NO_MATCH, OUT_OF_MEMORY, OUT_OF_STACK = range(7)

# What Python can ask of the native code
START, RESUME, ISSUE, FLUSH, RELEASE, NEW_TENSOR, NEW_RECORD, DETACH, ADOPT, RESET = range(10)

# Deferred work is run when it reaches any of these, which keeps long loops flat and responsive.
MAX_PENDING = 1 << 15
MAX_SOURCES = 3 * MAX_PENDING
MAX_PENDING_BYTES = 48 << 20
MAX_PENDING_WORK = 1 << 30

BLOCK_ELEMENTS, MAX_CHAIN = 512, 12
#: A buffer above this size is a block of its own, which a result can take away uncopied.
SMALL_BYTES = 32 << 10
BATCH_ROWS = 512
PANEL_OFFSET, PANEL_BYTES = 2 * BATCH_ROWS * WORD, 40 << 10  # within ROW_ADDRESSES
#: A product of this many multiply-adds goes to BLAS, which can use several threads.
BLAS_WORK = 1 << 27
MAX_GROUP_BITS = 63

OBJECT_CLASSES, BUFFER_CLASSES = 34, 512

# The machine: all the state of one running call.
(
    STATUS,
    PC,
    FRAME,
    VALUE,  # the result, when FINISHED
    FUEL,
    BATCHING,  # four settings, which Python stores together
    PROFILING,
    STACK_LIMIT,
    MEMORY_LIMIT,
    STACK,
    STACK_END,
    HEAP_BYTES,
    CACHED_BYTES,
    TENSOR_BYTES,
    PEAK_TENSOR_BYTES,
    BLOCKS,
    OBJECT_CURSOR,
    OBJECT_END,
    BUFFER_CURSOR,
    BUFFER_END,
    PENDING_COUNT,
    SOURCE_COUNT,
    PENDING_PRODUCTS,
    PENDING_BYTES,
    PENDING_WORK,
    SETTLED_BYTES,  # TENSOR_BYTES after the last flush
    BACKWARDS,  # the direction of the next pass over a weight
    PENDING,  # from here on: addresses of working arrays, whose sizes are in WORKSPACE
    KINDS,  # the scheduler reads these three compact arrays instead of the pending tensors
    SOURCES,  # the slots of their pending operands ...
    SOURCES_END,  # ... and where each tensor's end
    KEYS,
    LEADERS,
    LINKS,
    ORDER,
    TABLE,
    GROUPS,
    ROW_ADDRESSES,
    BLOCK_SCRATCH,
    SCRATCH,
    SCALAR_SHAPES,  # the shape of an immediate, by its mark divided by 8
) = range(41)
FREE_OBJECTS = SCALAR_SHAPES + 4
FREE_BUFFERS = FREE_OBJECTS + OBJECT_CLASSES
MACHINE_WORDS = FREE_BUFFERS + BUFFER_CLASSES

WORKSPACE = {
    PENDING: MAX_PENDING,
    KINDS: MAX_PENDING,
    SOURCES: MAX_SOURCES,
    SOURCES_END: MAX_PENDING,
    KEYS: MAX_PENDING,
    LEADERS: MAX_PENDING,
    LINKS: MAX_PENDING,
    ORDER: MAX_PENDING,
    TABLE: 4 * MAX_PENDING,
    GROUPS: 4 * (MAX_GROUP_BITS + 1),
    ROW_ADDRESSES: (PANEL_OFFSET + PANEL_BYTES) // WORD,
    BLOCK_SCRATCH: MAX_CHAIN * BLOCK_ELEMENTS,
    SCRATCH: 32,
}
