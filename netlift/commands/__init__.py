"""One module for each subcommand, each exposing a click `command`."""
