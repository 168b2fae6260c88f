"""Linear finite elements, their sparse solve and its derivative rules."""
