"""Files, on a disk or in object storage: paths, listing, safe writing and locks."""
