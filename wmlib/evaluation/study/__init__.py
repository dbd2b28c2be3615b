"""Human evaluation: design a blind study, collect its ratings, and analyse them."""
