"""Which images are trained on and which are held out, and the record of what a model has learnt from."""
