"""One file for each fact, with its size and span. None gives a severity, and none imports another."""
