"""The direct algorithm as tuned programs of their own. They share no code with the package."""
