"""A model as a card and a runner, and the way from a scene through it to a result."""
