"""`tape chat` and `tape serve`. They need the extra `text`."""
