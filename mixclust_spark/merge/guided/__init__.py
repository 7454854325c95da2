"""Clustering that is guided by a target or by known labels."""
