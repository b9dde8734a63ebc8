"""Files to records that know their file and line."""
