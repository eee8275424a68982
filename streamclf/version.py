"""The release, and the exact code that is installed."""

from functools import cache

__version__ = "0.2.0"


@cache
def build() -> str:
    """The version and a digest of the package's source, which any change to the code alters."""
    import hashlib
    import os

    root, digest = os.path.dirname(__file__), hashlib.sha256()
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if name.isidentifier() and name != "__pycache__")
        for name in sorted(n for n in names if n.endswith(".py") and not n.startswith(".")):
            with open(f"{folder}/{name}", "rb", buffering=0) as source:
                digest.update(f"\0{folder.removeprefix(root)}/{name}\0".encode() + source.read())
    return f"{__version__}+{digest.hexdigest()[:12]}"


def __getattr__(name: str) -> str:
    """`BUILD`, for a cluster's check, which can ask only for an attribute."""
    if name != "BUILD":
        raise AttributeError(name)
    return build()
