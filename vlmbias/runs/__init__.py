"""The run folder, and the logs of other tools."""
