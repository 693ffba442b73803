"""Acting and export."""
