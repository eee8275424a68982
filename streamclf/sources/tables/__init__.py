"""Delta and Iceberg tables. Their libraries name a version's files, and our reader reads them."""
