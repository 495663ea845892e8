"""Complete runs, from data to figures."""
