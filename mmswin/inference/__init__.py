"""From images and videos to results, and from results to pictures and files."""
