"""For tests: move a store's clock instead of sleeping."""

from onceward._core.clock import Clock

__all__ = ["Clock"]
