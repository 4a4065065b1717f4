"""Exports a data set, or a part of it.

`subset.py` chooses the frames. `folder.py` keeps a folder up to date, whose files `images.py` and `videos.py` write.
`datasets.py` writes a whole data set.
"""
