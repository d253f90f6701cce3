"""Pages of documents on SQLite, bounded in bytes."""

from onceward._store.tables.events import PAGE_BYTES


def page_from(table: str, where: str, limit: str) -> str:
    """Selects `seq`, `id` and `document` in order. Past `PAGE_BYTES`, documents come empty."""
    # The length of a blob is known without reading it.
    return f"""
    SELECT seq, id, CASE WHEN before < {PAGE_BYTES}
        THEN (SELECT document FROM {table} WHERE seq = page.seq) ELSE x'' END
    FROM (
        SELECT seq, id, sum(size) OVER (ORDER BY seq) - size AS before FROM (
            SELECT seq, id, length(document) AS size FROM {table}
            WHERE {where} ORDER BY seq LIMIT {limit}
        )
    ) page ORDER BY seq
    """
