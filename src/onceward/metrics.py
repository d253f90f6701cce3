"""An org's metrics in Prometheus's text format."""

from onceward._integrations.prometheus import OncewardCollector

__all__ = ["OncewardCollector"]
