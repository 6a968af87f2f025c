"""From a tree of values to one buffer. Nothing here knows a container."""
