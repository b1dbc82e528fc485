"""The headrace command. Each module has the options and the work of one subcommand."""
