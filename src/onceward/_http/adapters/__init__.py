"""One adapter to the HTTP policy for each framework."""
