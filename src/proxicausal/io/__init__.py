"""Tables and files, as chunks of typed cells. Nothing here knows of roles or of methods."""
