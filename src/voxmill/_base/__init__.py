"""What every other layer needs: errors, hashes, settings, threads and progress."""
