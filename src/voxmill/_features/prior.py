from voxmill._features.derived import PriorFeature as PriorFeature  # noqa  # MOVED
