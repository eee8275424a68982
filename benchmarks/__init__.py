"""streamclf timed beside its peers; see README.md in this folder."""
