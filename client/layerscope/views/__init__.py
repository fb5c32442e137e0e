"""Pictures and statistics, from numpy arrays. No module here needs torch.

`styles.draw` turns a `Subject` into a `Grid`, and `saving` and `notebook` pass results on. The folders `layer`,
`network`, `why` and `dataset` hold the pictures. They are built on `figure`, which is built on `raster`.
"""
