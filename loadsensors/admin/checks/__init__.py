"""What doctor checks, by subject. A check takes the patient and yields findings."""
