"""Great Expectations suites over the gate's tables: the built-in ones and the one in a user's policy."""
