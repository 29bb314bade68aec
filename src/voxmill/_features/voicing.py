from voxmill._features.prosody import VoicingFeature as VoicingFeature  # noqa  # MOVED
