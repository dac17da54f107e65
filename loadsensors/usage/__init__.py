"""What jobs have held and used, and how much there was. `reports` reads it."""
