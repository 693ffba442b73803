"""setup.py reads this."""

__version__ = "0.2.0"
