"""Tables, HTML reports, explanation figures and overlays."""
