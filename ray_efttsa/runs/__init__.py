"""What a run leaves behind: its result, its folder and its progress."""
