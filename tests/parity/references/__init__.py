"""Forward passes for the source layouts that no package provides, written from their definitions."""
