"""Files to arrays and back: labels, detections and images. No torch here."""
