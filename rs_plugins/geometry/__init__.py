"""Objects, their shapes and their overlap, on numpy arrays."""
