"""Which devices exist, how each is claimed, and which are free."""
