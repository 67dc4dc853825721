"""`label`: choosing the images that teach most, and keeping the labels that a person gives them."""
