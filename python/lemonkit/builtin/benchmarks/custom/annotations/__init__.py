"""Reads what labelling tools export: the formats of CVAT and Label Studio, COCO and Pascal VOC.

`exports.py` finds the files, and each format's module turns one into the records of `records.py`. `matching.py` finds
their images, and `drawing.py` makes masks of their regions.
"""
