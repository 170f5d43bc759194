"""Provenance for AI training data."""
