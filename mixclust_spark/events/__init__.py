"""Event logs: their aggregation to one row for each entity, and fits on those rows."""
