"""Archives, tables, folders and fetching."""
