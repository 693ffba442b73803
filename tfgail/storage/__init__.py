"""Stable names for variables, so that stored state does not depend on attribute names."""
