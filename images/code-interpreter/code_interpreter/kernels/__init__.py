"""What runs in the kernels' processes. The server imports none of it."""
