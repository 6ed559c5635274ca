"""Code that more than one method uses."""
