from voxmill._features.prosody import EnergyFeature as EnergyFeature  # noqa  # MOVED
