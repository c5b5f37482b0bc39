"""The back ends, and the dispatcher that chooses one."""
