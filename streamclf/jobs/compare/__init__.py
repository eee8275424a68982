"""`compare`: several models fitted on the same rows, and ranked on the rest."""
