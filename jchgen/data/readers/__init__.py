"""One reader for each kind of file. Each has a line in `jchgen.data.arrays.READERS`."""
