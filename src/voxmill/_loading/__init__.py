"""From a store to batches: the plan, collation, prefetching and the frameworks."""
