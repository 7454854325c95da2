"""Arguments, config, table input and output. The only place that makes a session."""
