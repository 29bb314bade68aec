"""What every other layer needs: errors, arrays and hashes, settings, and running work."""
