"""One function for each page and each form. `app.py` gives them their paths."""
