"""The engine that takes its steps with the state's own library, where the state lies."""
