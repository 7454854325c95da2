"""In-process tables, which need no JVM."""
