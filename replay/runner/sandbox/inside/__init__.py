"""The program that makes a sandbox and starts the agent in it.

Only a process with one thread can enter new namespaces, so this runs in a fresh Python. Every sandboxed play waits for
it, so it imports nothing from `replay`, and little else.
"""

CHANGING = "changing "  # in the news of a failure, this and a path name a file that could not be put in place
