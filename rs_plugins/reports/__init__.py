"""What a run leaves for people: result files, pictures, plots and the review page."""
