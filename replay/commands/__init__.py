"""One function for each command, with its result and its report. The command line, the page and Python call these."""
