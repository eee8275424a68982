from streamclf.cli import options as o
from streamclf.cli.running import running


def command(as_json: o.AsJson = False, report: o.Report = None, quiet: o.Quiet = False) -> None:
    """Compile every kernel now, so that no later job has to.

    Run it once on each machine or image. NUMBA_CACHE_DIR sets where the compiled code is kept.
    """
    with running(as_json, report, quiet) as reporting:
        from streamclf.jobs.warmup import warm_up

        result = warm_up(reporting.execution(None, None, None).progress)
        reporting.finish(result, lambda _: print(f"Ready after {result.seconds:.0f} s."))
