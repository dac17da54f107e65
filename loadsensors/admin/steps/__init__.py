"""The steps of setup, one to a file."""
