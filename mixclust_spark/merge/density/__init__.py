"""Density-based clusters, of any shape, from a graph of nearest neighbours."""
