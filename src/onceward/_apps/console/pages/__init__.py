"""A module for each part of the console. `VIEWS` and `ACTIONS` give its paths."""
