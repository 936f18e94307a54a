"""From sources to encoded rows: reading, checks, feature views, splits and encoding."""
