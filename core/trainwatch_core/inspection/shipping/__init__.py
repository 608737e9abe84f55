"""Will it load, and will it stop? Checks of a model's files against each other, from headers and small files."""
