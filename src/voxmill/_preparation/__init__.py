"""From a corpus and a recipe to a store: scan, compute, fit, commit."""
