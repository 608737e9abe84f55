"""The Files tab, and the renderers that it shares with `inspect` and `diff`."""
