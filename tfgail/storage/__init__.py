"""What a run stores: variables under stable names, its record, and the older formats of both."""
