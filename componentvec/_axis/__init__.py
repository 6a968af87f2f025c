"""Layouts: names, paths and where they lie. Nothing here touches a buffer."""
