"""All that knows Grid Engine: its wire format, its complexes and its commands."""
