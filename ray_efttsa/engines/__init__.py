"""Engines carry messages between the coordinator and its agents."""
