"""Bytes to samples. Samples are float32, one channel, with full scale at 1."""
