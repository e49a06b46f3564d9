"""Presentation of finished runs as tables, figures and an HTML page. The statistics come from `comparison`."""
