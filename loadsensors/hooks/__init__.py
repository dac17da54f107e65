"""What runs when a job starts, behind the launchers in agent/."""
