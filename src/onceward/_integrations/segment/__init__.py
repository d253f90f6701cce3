"""Segment's calls as usage events. Its senders never mend a call, so none is refused."""
