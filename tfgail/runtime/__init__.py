"""Process-level support: signals, the watchdog, atomic files, deadlines and timing."""
