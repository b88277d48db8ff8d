"""The GIS vector formats: GeoPackage, Shapefile, GeoJSON and GPX."""
