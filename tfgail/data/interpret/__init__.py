"""Decides, from the evidence, what the named arrays of every format mean."""
