from streamclf.stores.file_operations import FolderCache  # noqa: F401
