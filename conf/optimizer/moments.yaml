name: moments
