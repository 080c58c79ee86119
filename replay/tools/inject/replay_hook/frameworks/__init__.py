"""Holds the tools of known frameworks at their dispatch points, with no function named."""
