"""Official scoring protocols, on arrays."""
