"""`label`: the labels file and its history, the choice of images to label, and the page with its routes."""
