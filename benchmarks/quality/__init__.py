"""How good the policies are, and what runs survive."""
