"""Logged messages of any provider or framework, in one spelling."""
