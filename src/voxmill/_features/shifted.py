from voxmill._features.derived import ShiftedFeature as ShiftedFeature, shifted_of as shifted_of  # noqa  # MOVED
