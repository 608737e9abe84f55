"""Bytes as they arrive: from a file, a pipe or a socket. No call here waits."""
