"""Reading CSV, TSV and JSON Lines, which DuckDB parses."""
