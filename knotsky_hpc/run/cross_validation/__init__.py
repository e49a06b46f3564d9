"""Choosing a smoothing spline's penalty by cross-validation (Verde & Peiris 2008, section 3)."""
