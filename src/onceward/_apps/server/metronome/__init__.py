"""Metronome's shapes, and how they are kept as resources. Nothing is rated or invoiced."""
