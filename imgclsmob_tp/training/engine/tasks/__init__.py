"""The ModelDescs that come with the package, and their parts."""
