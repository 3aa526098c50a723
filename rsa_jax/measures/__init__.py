"""One definition of each measure, for the games of people and of agents."""
