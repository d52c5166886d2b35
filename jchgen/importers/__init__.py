"""Other tools' files and position tables, read as datasets and positions."""
