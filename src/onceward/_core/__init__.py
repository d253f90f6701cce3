"""The mechanisms, with each rule written once."""
