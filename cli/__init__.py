"""The `prov` command."""
