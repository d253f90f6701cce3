"""The store contract, group commit, and the backends that implement them."""
