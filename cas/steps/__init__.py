"""Cleaning steps and the runner that records their trail."""
