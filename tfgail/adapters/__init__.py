"""Uses of other libraries' private names, one module for each library, each with a test."""
