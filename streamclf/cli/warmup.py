from streamclf.cli.running import ReportFlags, running


def command(run: ReportFlags) -> None:
    """Compile every kernel now, so that no later job has to.

    Run it once on each machine or image. NUMBA_CACHE_DIR sets where the compiled code is kept.
    """
    with running(run):
        from streamclf.jobs.warmup import warm_up

        result = warm_up(run.progress())
        run.finish(result, lambda _: print(f"Ready after {result.seconds:.0f} s."))
