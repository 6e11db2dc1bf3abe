"""Use models to judge whether a run is as good as its reference or meets a rubric."""
