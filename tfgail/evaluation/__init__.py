"""Measures policies, and selects the one to export."""
