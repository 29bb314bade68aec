from voxmill._features.derived import GuidedAttentionFeature as GuidedAttentionFeature  # noqa  # MOVED
