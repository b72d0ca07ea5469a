"""What a fit says, and how fits compare."""
