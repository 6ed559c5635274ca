"""Reading a folder as a ``Dataset``: pairing labels with images, splits, checks and conversion."""
