"""What all file formats share: listing, hive keys, one schema for many files, and shards."""
