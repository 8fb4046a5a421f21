"""Drives the real `space` program. What conftest.py imports at its top needs only the standard library."""
