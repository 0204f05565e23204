"""One module for each command. Each imports its task lazily, and defines `run_command`."""
