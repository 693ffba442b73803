"""How a trained network acts."""
