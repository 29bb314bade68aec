from voxmill._features.prosody import WorldFeature as WorldFeature  # noqa  # MOVED
