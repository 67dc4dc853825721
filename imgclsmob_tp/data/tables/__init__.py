"""Tables of images and labels in each file format, and the evidence that decides how one is read."""
