"""The jobs: a network of the zoo on images, and a user's own ModelDesc."""
