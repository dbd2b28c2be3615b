"""Checks, progress bars, files and digests. A reader can skip all of it, and none of it is public."""
