"""Reads what earlier releases stored. No other code knows how their formats differed."""
