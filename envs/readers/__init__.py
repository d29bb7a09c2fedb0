"""Tables of sightings in any format, and what is made of them."""
