"""Cutting long recordings into clips, by a script, by cues or by voice activity."""
