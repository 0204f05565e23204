"""From pixels to rows. Arrays in, arrays out."""
