"""The user's own database connection, whatever its library, behind one small interface."""
