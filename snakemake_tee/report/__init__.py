"""Turns step records into tables, a page and advice."""
