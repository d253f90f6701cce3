"""Guards on single routes, which run after the application's own authentication."""
