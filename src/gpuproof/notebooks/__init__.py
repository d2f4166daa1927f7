"""A class of notebooks, on each platform."""
