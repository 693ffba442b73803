"""How long things take. These need a quiet machine, and keep no record."""
