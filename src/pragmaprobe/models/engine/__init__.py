"""One prefix-tree pass, one set of hooks, and the cache."""
