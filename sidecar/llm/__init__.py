"""Call the model that the user chose, with a budget, a cache and validated replies."""
