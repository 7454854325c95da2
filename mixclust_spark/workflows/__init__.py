"""The sequence of passes of each operation, independent of the backend."""
