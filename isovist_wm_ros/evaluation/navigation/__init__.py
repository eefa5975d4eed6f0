"""Navigation episodes: cost policies for unobserved space, and speed policies among people."""
