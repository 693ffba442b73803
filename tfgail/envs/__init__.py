"""Simulators as TF-Agents environments."""
