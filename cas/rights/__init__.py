"""Signals, licences, grants and the gate."""
