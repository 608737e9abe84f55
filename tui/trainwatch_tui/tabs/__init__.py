"""One module for each tab. The Files tab has a package of its own."""
