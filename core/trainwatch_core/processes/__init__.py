"""What the operating system and py-spy can tell of a job's processes, and the record that keeps it."""
