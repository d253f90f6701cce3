"""Pages of documents on PostgreSQL, bounded in bytes."""

from onceward._store.tables.events import PAGE_BYTES


def page_from(table: str, where: str, limit: str) -> str:
    """Selects `seq`, `id` and `document` in order. Past `PAGE_BYTES`, documents come empty."""
    # The length of a value is known without reading it.
    return f"""
    SELECT seq, id, CASE
        WHEN sum(length(document)) OVER (ORDER BY seq) - length(document) < {PAGE_BYTES}
        THEN document ELSE '' END
    FROM (SELECT seq, id, document FROM {table} WHERE {where} ORDER BY seq LIMIT {limit}) page
    ORDER BY seq
    """
