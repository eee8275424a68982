"""`--keep-summaries`: moments for each partition, so that `--sync` reads only what changed."""
