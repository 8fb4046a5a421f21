"""Drives the real `space` program. All but `contract` and `websocket` need only the standard library."""
