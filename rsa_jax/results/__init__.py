"""Tables, plots and output folders, the same for simulated and human trials."""
