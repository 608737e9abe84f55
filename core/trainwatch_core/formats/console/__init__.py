"""Console output: what trainers print, among progress bars, launcher prefixes and everything else.

A training log repeats itself, so the work is split in two. What a line means is worked out once for each shape of
line (`line`, `labels`, `slots`, `meaning`, `tables`), and kept in `templates`. The numbers of all the lines are
cut out in bulk (`split_text`, `report_table`, `redraws`), and followed in order to give each its step (`reader`).
"""
