"""PostgreSQL, for many machines. It keeps no session state, so a pooler may stand between."""
