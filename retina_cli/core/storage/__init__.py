"""What the product writes to disk: stores, single output files, and the cache."""
