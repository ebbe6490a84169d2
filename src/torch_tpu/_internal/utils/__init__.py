"""For Helion."""
