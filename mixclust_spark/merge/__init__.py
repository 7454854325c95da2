"""Stage 2: merge the summaries into clusters, on the driver."""
