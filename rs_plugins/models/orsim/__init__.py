"""ORSIm (Wu et al. 2019): boosted trees on rotation-invariant channels."""
