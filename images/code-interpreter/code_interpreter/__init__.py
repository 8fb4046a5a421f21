"""The server inside the `code-interpreter-v1` template. docs/code-interpreter.md describes it."""
