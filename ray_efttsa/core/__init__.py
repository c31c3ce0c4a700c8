"""The mathematics: state machines that know nothing of Ray, clocks or files."""
