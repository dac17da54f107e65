"""Finding, reading and checking the config."""
