from voxmill._features.prosody import PitchFeature as PitchFeature  # noqa  # MOVED
