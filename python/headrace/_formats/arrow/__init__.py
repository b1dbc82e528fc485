"""The reader of Arrow IPC files and streams."""
