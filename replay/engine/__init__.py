"""The one engine behind record, play and fork. It decides, and leaves all I/O to the objects that it is given."""
