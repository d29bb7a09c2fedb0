"""The page and the tables that `report` writes."""
