"""Rendering of pages: markup-independent blocks, their HTML, Markdown and text writers, figures and file output."""
