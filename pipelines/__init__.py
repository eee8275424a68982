"""A daily job on the `streamclf` command, for cron, Airflow and Dagster; see docs/scheduling.md."""
