"""Everything that touches the world: the proxy, the child process, the tool hook and the workspace."""
