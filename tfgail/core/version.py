"""setup.py reads this."""

__version__ = "0.1.0"
