"""The subcommands, with their flags and help. One that runs an agent has a file of its own, to be loaded late."""
