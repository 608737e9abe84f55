"""Series become grids of characters. Nothing here knows about colours or widgets."""
