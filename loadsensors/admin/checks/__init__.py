"""What doctor checks, by subject. A check takes the `Checkup` and yields findings."""
