"""The demo: real nodes in child processes, and a recorder that scores their output."""
