# One folder and one library a family.
