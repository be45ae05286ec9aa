"""Labels from event streams: their files, their counts, and matching them to impressions."""
