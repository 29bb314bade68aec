"""From a store to batches. `loader` joins the parts, and a new batch option starts in `options`."""
