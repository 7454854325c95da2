"""One class for each distribution that a variable can have within a component."""
