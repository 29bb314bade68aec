from voxmill._storage.writing import Output as Output  # MOVED
