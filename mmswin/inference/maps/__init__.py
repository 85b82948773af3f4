"""Large and georeferenced rasters, through rasterio. It is optional, and imported when needed."""
