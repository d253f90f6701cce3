"""Times Onceward and its peers side by side, and checks their answers. Run `make bench`."""
