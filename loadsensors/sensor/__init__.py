"""The program that execd talks to."""
