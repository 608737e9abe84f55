"""What runs inside the trainer. Nothing here may raise into it, make it wait, or issue a collective."""
