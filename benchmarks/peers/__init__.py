"""tfgail beside other libraries, each of which is installed in an environment of its own."""
