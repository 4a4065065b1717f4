"""Looking at a curated data set: the review page and its audit, fitting a filter, searching, and picking.

Nothing is imported here, because a search must start quickly, and the others need torch.
"""
