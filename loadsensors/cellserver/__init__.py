"""The server that owns the ledger of cells."""
