"""Segments, commits, refs, the index and remotes."""
