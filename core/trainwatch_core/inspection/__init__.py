"""Path -> report: models, adapters and data files. `readers.inspect` is the way in."""
