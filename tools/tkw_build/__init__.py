"""What building TKW needs, and the back end through which pip builds it."""
