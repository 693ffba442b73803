"""The Robotics Transformer (Brohan et al. 2022), part by part."""
