"""ASPDNet (Gao, Liu and Wang 2020): counting by a density map."""
