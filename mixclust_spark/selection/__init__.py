"""Column selection: redundancy, relevance, and the column plan that results."""
