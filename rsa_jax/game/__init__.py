"""Who meets whom and sees what, one trial, and the drivers that play trials in turn."""
