"""Holds a job in the middle of a task, so that a test can do its harm at a known point.

Python runs this at start-up in each process that has this folder on its path. While the file
`hold` in $FAULT_GATE says "STAGE N MANNER", the tasks of that stage after the first N wait after
their first batch, or just before they save a part or a converted file. A "deaf" task does not
notice that its job has stopped, like a long kernel.
"""

import functools
import os
import pkgutil
import threading
import time
from pathlib import Path


def install(gate):
    from streamclf.runtime import tasks

    run, checkpoint, current = tasks.run, tasks.checkpoint, threading.local()

    @functools.wraps(run)
    def noted_run(work, *arguments):
        stage = work.graph_name.partition("-")[0]
        with open(gate / f"started-{stage}", "ab", buffering=0) as log:
            log.write(b".")
            current.task = stage, log.tell()
        if stage == "building":
            hold_saves("streamclf.outputs.stored_parts:FolderStore", "save")
        if stage == "opening":
            hold_saves("streamclf.sources.files.scratch:Scratch", "keep")
        return run(work, *arguments)

    def manner():
        try:
            stage, passing, how = (gate / "hold").read_text().split()
        except FileNotFoundError:
            return None
        mine, number = getattr(current, "task", ("", 0))
        return how if mine == stage and number > int(passing) else None

    def hold():
        while how := manner():
            (gate / f"held-{os.getpid()}-{threading.get_ident()}").touch()
            if how != "deaf":
                checkpoint()
            time.sleep(0.02)

    @functools.wraps(checkpoint)
    def held_checkpoint(done=0):
        if done:
            hold()
        checkpoint(done)

    @functools.cache
    def hold_saves(name, method):
        owner = pkgutil.resolve_name(name)
        save = getattr(owner, method)

        def held_save(*arguments):
            hold()
            return save(*arguments)

        setattr(owner, method, held_save)

    tasks.run, tasks.checkpoint = noted_run, held_checkpoint


if "FAULT_GATE" in os.environ:
    install(Path(os.environ["FAULT_GATE"]))
