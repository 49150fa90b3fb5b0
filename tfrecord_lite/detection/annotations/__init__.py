"""Converting records from and to COCO, Pascal VOC, YOLO, CSV and folders of images.

Each format's module reads its files into entries (`entries.py`) and writes them from entries.
`pack.py` turns entries into records, and `unpack.py` turns records into entries.
"""
