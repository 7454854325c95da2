"""A finite mixture of mixed variables: its distribution families, EM, and model selection."""
