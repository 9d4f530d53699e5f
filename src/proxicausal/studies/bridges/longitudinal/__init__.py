"""A treatment that changes over time, in a cohort whose members may die or leave."""
