"""The aligner, which learns from a corpus where each sound of a transcript lies in its audio."""
