"""A daily job on the `streamclf` command, for cron, Airflow and Dagster; see docs/scheduling.md.

It is installed as `streamclf_pipelines`. It never imports streamclf, so that a copy of this folder
runs in a scheduler's environment that lacks it.
"""
