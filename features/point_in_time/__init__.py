"""Point-in-time joins and window aggregates: what was known of an entity at a given time, on plain Polars frames."""
