"""The ready tasks that learn from a data set. Agents import these modules, so they stay light."""
