"""A one-stage detector for small, crowded objects, made to be quick on a CPU."""
