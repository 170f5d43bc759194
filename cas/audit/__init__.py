"""Verification, lineage, removal, snapshots, exports and reports."""
