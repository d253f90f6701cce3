"""The rows and atomic operations that each mechanism needs from a backend."""
