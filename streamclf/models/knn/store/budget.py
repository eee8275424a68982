"""Upper estimates of k-NN's memory, in bytes. `width` is the length of a row's vector."""

SEARCH_BYTES = 16 << 20  # the memory for the temporary arrays of one search
DEFAULT_TASK_MEMORY = 2 << 30
LEAST_BLOCK_ROWS = 64  # a "block" is a group of query rows that are searched together
MOST_BLOCK_ROWS = 1 << 18
MOST_SENT_BLOCKS = 3  # one search sends at most this many blocks of queries, over all workers


def library_bytes(index: str) -> int:
    """The memory that compiling kernels, or importing pynndescent, adds to a process."""
    return 180_000_000 if index == "nndescent" else 40_000_000


def build_row_bytes(width: int, index: str) -> int:
    """The memory per row for building a partition. It allows for three copies of each vector."""
    return 24 * width + 200 + (8 * width + 1500) * (index == "nndescent")


def open_bytes(stored: int, rows: int, width: int, index: str, widens: bool) -> int:
    """The memory that a partition of `stored` bytes takes once it is loaded for searching.

    `widens` is whether loading copies the partition's float32 values to float64.
    """
    return stored + rows * (32 + 8 * width * widens + (5 * width + 280) * (index == "nndescent"))


def query_bytes(width: int, k: int, classes: int) -> int:
    """The memory per query row, for its vector, PCA projection, k neighbours and class scores."""
    return (32 + 3 * (width >= 128)) * width + 150 * k + 32 * classes + 100
