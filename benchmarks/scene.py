"""Fits on a few labelled cells of a 4 GB scene, and writes its map, under --memory-limit 600MB.

Run `python -m benchmarks.scene [--scale 0.1]`. It fails if either job passes the limit.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

BANDS, CHUNK, LIMIT = 6, 512, 600_000_000


def write_scene(path: Path, side: int) -> None:
    """Write bands of int16, and a label that is 0 outside one chunk in fifty."""
    random, group = np.random.default_rng(0), zarr.open_group(path, mode="w")
    axes = ("band", "y", "x")
    shape, chunks = (BANDS, side, side), (BANDS, CHUNK, CHUNK)
    bands = group.create_array(
        "bands", shape=shape, chunks=chunks, dtype="i2", dimension_names=axes
    )
    label = group.create_array(
        "label", shape=shape[1:], chunks=chunks[1:], dtype="u1", dimension_names=axes[1:]
    )
    means = random.integers(500, 1500, (BANDS, 8), np.int16)
    for number, (down, across) in enumerate(np.ndindex(label.cdata_shape)):
        y, x = (np.arange(at * CHUNK, min((at + 1) * CHUNK, side)) for at in (down, across))
        cover = 1 + (y[:, None] // 70 + x // 90) % 7
        noise = random.integers(0, 400, (BANDS, *cover.shape), np.int16)
        bands.blocks[0, down, across] = means[:, cover] + noise
        if number % 50 == 0:
            label.blocks[down, across] = cover * (random.random(cover.shape) < 0.05)


def measure(*arguments: str | Path) -> int:
    """Run a command, print what it took, and return its peak memory."""
    options = ("--memory-limit", str(LIMIT), "--workers", "2", "--quiet")
    start = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", "streamclf", *map(str, arguments), *options])
    _, status, used = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    seconds, cpu = time.perf_counter() - start, used.ru_utime + used.ru_stime
    print(f"{arguments[0]}: {seconds:.1f} s, {cpu:.1f} CPU-s, {used.ru_maxrss * 1024e-6:.0f} MB")
    return used.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    side = round(math.sqrt(4e9 * parser.parse_args().scale / (2 * BANDS)))
    with tempfile.TemporaryDirectory() as folder:
        scene, model, output = (Path(folder, name) for name in ("scene.zarr", "model", "map.zarr"))
        write_scene(scene, side)
        print(f"{side:,} by {side:,} cells")
        labelled = ("--label", "label", "--where", "label > 0", "--model", "lda")
        fit = measure("fit", scene, *labelled, "-o", model)
        if max(fit, measure("predict", model, scene, "-o", output)) > LIMIT:
            sys.exit("A job passed the limit.")


if __name__ == "__main__":
    main()
