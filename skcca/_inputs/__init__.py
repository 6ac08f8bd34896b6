"""Turning what users bring into two clean views."""
