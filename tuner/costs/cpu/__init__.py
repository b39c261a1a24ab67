"""Hardware arithmetic for a CPU: cycles from registers, caches, vectors and threads."""
