"""The same job in other tools. Each returns rounds, or updates, per second after warming up."""
