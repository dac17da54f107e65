"""The cell server's real rules against a model of Grid Engine, on a clock of their own."""
