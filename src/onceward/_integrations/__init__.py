"""Other people's protocols and formats."""
