"""Reading and checking demonstrations."""
