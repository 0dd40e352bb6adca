"""Other ways to look at a program: as a drawing, and as a formula."""
