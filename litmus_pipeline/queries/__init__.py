"""Questions about stored evaluations, for reports and for `load`. Nothing here writes to the store."""
