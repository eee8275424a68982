"""Upper estimates of k-NN's memory, in bytes. A point is a row's vector of `width` numbers."""

SCAN_BYTES = 16 << 20  # the scratch arrays of one search
DEFAULT_TASK_MEMORY = 2 << 30
LEAST_BLOCK_ROWS = 64  # a block is the queries that are searched together
MOST_BLOCK_ROWS = 1 << 18
MOST_SENT_BLOCKS = 3  # the most query blocks that a task exchanges with other workers


def library_bytes(index: str) -> int:
    """The memory that compiling kernels, or importing pynndescent, adds to a process."""
    return 180_000_000 if index == "nndescent" else 40_000_000


def build_row_bytes(width: int, index: str) -> int:
    """The bytes for each row while a partition is built, which holds three copies of the row."""
    return 24 * width + 200 + (8 * width + 1500) * (index == "nndescent")


def open_bytes(stored: int, rows: int, width: int, index: str, widens: bool) -> int:
    """The bytes of a loaded partition. `widens` is whether it makes a float64 copy of its rows."""
    return stored + rows * (32 + 8 * width * widens + (5 * width + 280) * (index == "nndescent"))


def query_bytes(width: int, k: int, classes: int) -> int:
    """The bytes of a query: the copies of its vector, its PCA sketch, neighbours and scores."""
    return (32 + 3 * (width >= 128)) * width + 150 * k + 32 * classes + 100
