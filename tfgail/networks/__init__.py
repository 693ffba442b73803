"""Layers, and the networks built from them."""
