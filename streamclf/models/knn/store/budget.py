"""Upper estimates of k-NN's memory, in bytes. `width` is the number of a point's coordinates."""

SCAN_BYTES = 16 << 20  # the tiles of one search
DEFAULT_TASK_MEMORY = 2 << 30
LEAST_BLOCK_ROWS = 64
MOST_BLOCK_ROWS = 1 << 18
MOST_SENT_BLOCKS = 3  # the most query blocks that a task exchanges with other workers


def library_bytes(index: str) -> int:
    """The memory that compiling kernels, or importing pynndescent, adds to a process."""
    return 180_000_000 if index == "nndescent" else 40_000_000


def build_row_bytes(width: int, index: str) -> int:
    """The bytes of a row during a build, which holds it as read, as a point and as stored."""
    return 24 * width + 200 + (8 * width + 1500) * (index == "nndescent")


def open_bytes(stored: int, rows: int, width: int, index: str, widens: bool) -> int:
    """The bytes of an open partition, with any float64 points and a graph's points and edges."""
    return stored + rows * (32 + 8 * width * widens + (5 * width + 280) * (index == "nndescent"))


def query_bytes(width: int, k: int, classes: int) -> int:
    """The bytes of a query: its features, point, routed copy, sketch, neighbours and scores."""
    return (32 + 3 * (width >= 128)) * width + 150 * k + 32 * classes + 100
