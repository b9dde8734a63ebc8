"""What a cache holds, for people: statistics, decoded samples, and the page that shows them."""
