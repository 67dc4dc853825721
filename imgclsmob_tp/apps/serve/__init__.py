"""`serve`: a model behind HTTP."""

TOKEN_VARIABLE = "IMGCLSMOB_TP_TOKEN"
